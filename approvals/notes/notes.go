// Package notes has the rules for talking about an action without deciding it: people's notes
// to each other, their questions to the agent, and its answers.
package notes

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Limits. Answers have no count of their own, since a question takes only one.
const (
	// MaxText is in characters.
	MaxText = 2000
	// MaxNotes and MaxQuestions are for one action.
	MaxNotes     = 100
	MaxQuestions = 10
)

// repeatWindow is how long a person's latest note, sent again without a key, is taken for a retry.
const repeatWindow = 5 * time.Minute

var eventOf = map[api.NoteKind]audit.Type{
	api.NotePlain: audit.NoteAdded, api.NoteQuestion: audit.QuestionAsked, api.NoteAnswer: audit.QuestionAnswered,
}

// Draft is a note as it was sent.
type Draft struct {
	api.NewNote
	By             auth.Caller
	IdempotencyKey string
}

// Event is what the audit log is to hold of a note.
type Event struct {
	Type    audit.Type
	Details audit.Details
	Text    string
}

// Add puts a draft among the notes of an action that its author may see, and changes nothing else. It does no I/O.
// The event is nil if the draft repeats a note that the action has.
func Add(a *models.Action, draft Draft, facts store.Facts) (*Event, error) {
	if err := draft.check(a); err != nil {
		return nil, err
	}
	text := masking.Storable(a, strings.TrimSpace(draft.Text))
	mark := models.NoteMark{
		ID: models.IDOf("note", facts.Now, facts.Random), Kind: draft.kind(), By: draft.By.Name(), At: facts.Now,
		Digest: canon.DigestBytes([]byte(text)), Answers: draft.Answers,
	}
	if draft.IdempotencyKey != "" {
		mark.Key = canon.Digest("note key", []string{draft.By.Actor(), draft.IdempotencyKey})
	}
	if repeat, err := isRepeat(a.Notes, mark); repeat || err != nil {
		return nil, err
	}
	details := audit.Details{NoteID: mark.ID, Via: draft.By.Via}
	var err error
	switch mark.Kind {
	case api.NotePlain:
		err = requireRoom(a, api.NotePlain, MaxNotes)
	case api.NoteQuestion:
		err = cmp.Or(PermitsQuestion(a, draft.By, facts.Now), requireRoom(a, api.NoteQuestion, MaxQuestions))
		mark.Unanswered = text
	case api.NoteAnswer:
		if mark.Answers, err = questionFor(a, mark); err == nil {
			details.Answers = mark.Answers
			details.Findings, err = screen(draft.Text, facts)
		}
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(a.Notes, func(old models.NoteMark) bool { return old.ID == mark.Answers }); i >= 0 {
		a.Notes[i].Unanswered = ""
	}
	a.Notes = append(a.Notes, mark)
	return &Event{Type: eventOf[mark.Kind], Details: details, Text: text}, nil
}

func (d Draft) kind() api.NoteKind {
	switch {
	case d.By.Agent != nil:
		return api.NoteAnswer
	case d.ToAgent:
		return api.NoteQuestion
	}
	return api.NotePlain
}

func (d Draft) check(a *models.Action) error {
	switch {
	case d.By.Agent != nil && d.ToAgent:
		return api.Problemf(api.ProblemInvalidRequest, "to_agent is for people. An agent can only answer a question.")
	case d.By.Agent == nil && d.Answers != "":
		return api.Problemf(api.ProblemInvalidRequest, "answers is for the agent. A person can add a note, or ask with to_agent.")
	case strings.TrimSpace(d.Text) == "":
		return api.Problemf(api.ProblemInvalidRequest, "text is required, and must not be blank.")
	case a.ErasedAt != 0:
		return api.Problemf(api.ProblemAlreadyEnded, "The action has been erased, so nothing can be added to it.")
	}
	return cmp.Or(words.CheckText("text", d.Text, MaxText), words.CheckText("Idempotency-Key", d.IdempotencyKey, words.MaxName))
}

// isRepeat knows a retry by its key, or an answer by its question. Otherwise it must be the same as the person's latest note.
func isRepeat(marks []models.NoteMark, next models.NoteMark) (bool, error) {
	same := func(old models.NoteMark) bool {
		return old.Kind == next.Kind && old.Digest == next.Digest && old.Answers == cmp.Or(next.Answers, old.Answers)
	}
	if i := slices.IndexFunc(marks, func(old models.NoteMark) bool { return next.Key != "" && old.Key == next.Key }); i >= 0 {
		if !same(marks[i]) {
			return false, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for another note on this action.")
		}
		return true, nil
	}
	if next.Kind == api.NoteAnswer {
		noneOpen := !slices.ContainsFunc(marks, func(old models.NoteMark) bool { return old.Unanswered != "" })
		return (next.Answers != "" || noneOpen) && slices.ContainsFunc(marks, same), nil
	}
	for _, old := range slices.Backward(marks) {
		if old.By == next.By && old.Kind != api.NoteAnswer {
			return next.Key == "" && same(old) && next.At.Sub(old.At) < repeatWindow, nil
		}
	}
	return false, nil
}

func requireRoom(a *models.Action, kind api.NoteKind, most int) error {
	for _, mark := range a.Notes {
		if mark.Kind == kind {
			most--
		}
	}
	if most <= 0 {
		return api.Problemf(api.ProblemTooManyNotes, "This action can take no more %ss: the limits are %d notes and %d questions.",
			kind, MaxNotes, MaxQuestions)
	}
	return nil
}

// PermitsQuestion says why someone who sees the action cannot ask its agent anything now, or returns nil.
func PermitsQuestion(a *models.Action, asker auth.Caller, now models.Instant) error {
	switch {
	case !asker.Person.Has(models.RoleReviewer) && !asker.Person.Has(models.RoleAdmin):
		return api.Problemf(api.ProblemForbidden, "Only a reviewer or an admin can ask the agent.")
	case a.IsRequest():
		return api.Problemf(api.ProblemInvalidRequest, "This is an admin's request, so it has no agent to ask.")
	case a.Status != api.StatusPending:
		return api.Problemf(api.ProblemNotPending, "The agent can be asked only while the action waits for review, and it %s.", words.Predicate(a))
	case now >= a.ReviewBy:
		return api.Problemf(api.ProblemNotPending, "The time to review the action is up, so the agent can no longer be asked.")
	}
	return nil
}

// questionFor returns the id of the open question that an answer is for. It never guesses.
func questionFor(a *models.Action, answer models.NoteMark) (string, error) {
	open := lists.Map(a.OpenQuestions(), func(question api.Note) string { return question.ID })
	// This may be the retry of an answer to an earlier question, and must not be taken for one to the next.
	saidBefore := slices.ContainsFunc(a.Notes, func(old models.NoteMark) bool { return old.Kind == api.NoteAnswer && old.Digest == answer.Digest })
	switch {
	case len(open) == 0:
		return "", api.Problemf(api.ProblemNoOpenQuestion, "The action has no open question, and an agent can only answer one.")
	case slices.Contains(open, answer.Answers):
		return answer.Answers, nil
	case answer.Answers != "":
		return "", api.Problemf(api.ProblemNoOpenQuestion, "That question is not open. Open now: %s.", words.Join(open, "and"))
	case len(open) > 1, saidBefore:
		return "", api.Problemf(api.ProblemInvalidRequest, "Say in answers which question this is for. Open now: %s.", words.Join(open, "and"))
	}
	return open[0], nil
}

// screen refuses an answer that a denying pattern matches. Other findings are shown beside the answer.
func screen(answer string, facts store.Facts) ([]api.Finding, error) {
	if facts.PolicyErr != nil {
		return nil, facts.PolicyErr
	}
	findings := facts.Policy.Screen("answer", answer).Findings
	for _, finding := range findings {
		if finding.Decision == api.ScreenDeny {
			return nil, api.Problemf(api.ProblemInvalidRequest,
				"The input screen matched %s in the answer, so it was not passed on. The question is still open.", finding.Pattern)
		}
	}
	return findings, nil
}
