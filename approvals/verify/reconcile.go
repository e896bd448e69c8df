package verify

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

const reconcileBatch = 100

// MismatchError is a row that disagrees with the audit log.
type MismatchError struct {
	ActionID string
	// EventID is the event that says otherwise, or zero if an event is what is missing.
	EventID int64
	Cause   string
}

func (e *MismatchError) Error() string {
	if e.EventID == 0 {
		return fmt.Sprintf("action %q disagrees with the audit log: %s", e.ActionID, e.Cause)
	}
	return fmt.Sprintf("action %q disagrees with the audit log at event %d: %s", e.ActionID, e.EventID, e.Cause)
}

// reconcileAll holds every action and vote against the log, a batch of actions at a time.
func (s *Service) reconcileAll(view *gorm.DB, progress audit.Progress) error {
	const orphaned = "NOT EXISTS (SELECT 1 FROM actions WHERE actions.id = action_id)"
	event, err := models.Find[models.Event](view.Where("action_id <> '' AND " + orphaned).Order("id"))
	if err != nil {
		return err
	}
	if event != nil {
		return &MismatchError{event.ActionID, event.ID, "its row was deleted"}
	}
	vote, err := models.Find[models.Vote](view.Where(orphaned))
	if err != nil {
		return err
	}
	if vote != nil {
		return &MismatchError{vote.ActionID, 0, fmt.Sprintf("it does not exist, but has the vote %q", vote.ID)}
	}
	var done, total int64
	if err := view.Model(&models.Action{}).Count(&total).Error; err != nil {
		return err
	}
	var batch []*models.Action
	return view.FindInBatches(&batch, reconcileBatch, func(*gorm.DB, int) error {
		done += int64(len(batch))
		progress.Tell("actions held against the log", done, total)
		return s.reconcile(view, lists.Map(batch, newExpectedState), func(audit.Record) {})
	}).Error
}

// voteRow is a vote as it is stored, sealed or not.
type voteRow struct {
	models.Vote
	Email string
}

// reconcile has each state follow its action's events, which it also shows to observe, and then holds the rows against it.
func (s *Service) reconcile(view *gorm.DB, states []*expectedState, observe func(audit.Record)) error {
	byID := map[string]*expectedState{}
	for _, st := range states {
		byID[st.action.ID] = st
	}
	ids := slices.Collect(maps.Keys(byID))
	err := s.store.Audit.Walk(view, ids, func(record audit.Record) error {
		byID[record.Action].follow(record)
		observe(record)
		return nil
	})
	if err != nil {
		return err
	}
	var votes []voteRow
	err = view.Table("votes").Select("votes.*, COALESCE(email, '') AS email").Joins("LEFT JOIN people ON people.id = person_id").
		Where("action_id IN ?", ids).Order("votes.id").Find(&votes).Error
	if err != nil {
		return err
	}
	var revisions []*models.Revision
	if err := view.Where("action_id IN ?", ids).Order("action_id, number").Find(&revisions).Error; err != nil {
		return err
	}
	for _, st := range states {
		if err := cmp.Or(st.checkAction(), st.checkRevisions(revisions, s.store.GenuineRevision)); err != nil {
			return err
		}
	}
	for _, vote := range votes {
		if err := byID[vote.ActionID].checkVote(vote, s.store.Genuine); err != nil {
			return err
		}
	}
	for _, st := range states {
		if len(st.votes) > 0 {
			id := slices.Min(slices.Collect(maps.Keys(st.votes)))
			return st.mismatch(st.votes[id].cast.ID, "the vote %q was deleted", id)
		}
	}
	return nil
}

func (st *expectedState) mismatch(eventID int64, format string, args ...any) error {
	return &MismatchError{ActionID: st.action.ID, EventID: eventID, Cause: fmt.Sprintf(format, args...)}
}

func (st *expectedState) checkAction() error {
	a, last, moved := st.action, st.last, st.moved
	switch {
	case st.tampered != 0:
		return st.mismatch(st.tampered, "the event was changed, or was not written by Twokey")
	case st.first.ID == 0:
		return st.mismatch(0, "no event records it")
	case a.Status != last.Details.Status:
		return st.mismatch(last.ID, "its status is %q, and the log says %q", a.Status, last.Details.Status)
	case a.Code != st.code:
		return st.mismatch(moved.ID, "its code is %q, and the log says %q", a.Code, st.code)
	case a.Revision != last.Details.Revision:
		return st.mismatch(last.ID, "its revision is %d, and the log says %d", a.Revision, last.Details.Revision)
	case (api.Amount{Minor: a.AmountMinor, Currency: a.Currency}) != st.amount:
		return st.mismatch(moved.ID, "its amount is %d %q in minor units, and the log says %d %q", a.AmountMinor, a.Currency, st.amount.Minor, st.amount.Currency)
	case a.Tool != st.first.Details.Tool || a.Agent != st.agent():
		return st.mismatch(st.first.ID, "its tool or agent was changed")
	case a.Identity != st.first.Details.Identity:
		return st.mismatch(st.first.ID, "its verified person was changed")
	case a.CreatedAt != models.InstantOf(st.first.At):
		return st.mismatch(st.first.ID, "the time at which it was submitted was changed")
	case a.Profile != st.first.Details.Profile || a.Owner != cmp.Or(st.first.Details.Owner, a.Owner): // Older events name no owner.
		return st.mismatch(st.first.ID, "its agent's profile or owner was changed")
	case a.Attempts > st.calls:
		return st.mismatch(last.ID, "it has %d attempts, and the log has %d", a.Attempts, st.calls)
	case a.RunID != st.first.Details.RunID:
		return st.mismatch(st.first.ID, "it was moved to another run")
	case a.ActionDigest != st.argued.Details.ActionDigest:
		return st.mismatch(st.argued.ID, "its action digest was changed")
	case !slices.Equal(a.Editors, st.editors):
		return st.mismatch(st.argued.ID, "its list of editors was changed")
	case (a.ErasedAt != 0) != (st.erased != 0):
		return st.mismatch(st.erased, "the row and the log differ on whether it was erased")
	case st.erased != 0:
		return cmp.Or(st.checkEnding(), st.checkErased())
	}
	return cmp.Or(st.checkEnding(), st.checkPayloads(), st.checkNotes())
}

// checkNotes holds the row's marks against the log, and above all the questions that the agent is given.
func (st *expectedState) checkNotes() error {
	marks := st.action.Notes
	if len(marks) != len(st.notes) {
		return st.mismatch(st.last.ID, "it has %d notes, and the log has %d", len(marks), len(st.notes))
	}
	for i, logged := range st.notes {
		answered := slices.ContainsFunc(st.notes, func(other audit.Record) bool { return other.Details.Answers == logged.Details.NoteID })
		unanswered := ""
		if audit.Type(logged.Type) == audit.QuestionAsked && !answered {
			unanswered = logged.Payload.Text
		}
		mark := marks[i]
		sameText := mark.Unanswered == unanswered || masking.Of(st.action).Text(mark.Unanswered) == unanswered
		if !sameText || mark.ID != logged.Details.NoteID || mark.By != auth.ActorName(logged.Actor) {
			return st.mismatch(logged.ID, "the note %q was changed", logged.Details.NoteID)
		}
	}
	return nil
}

// checkEnding holds who ended the action, when, and under what policy against the event that did.
func (st *expectedState) checkEnding() error {
	a, moved, by := st.action, st.moved, st.endedBy()
	switch {
	case a.DecidedAt != st.decidedAt:
		return st.mismatch(moved.ID, "the time at which reviewers decided it was changed")
	case !a.Status.Done():
	case a.DecidedBy != by:
		return st.mismatch(moved.ID, "it was ended by %q, and the log says %q", a.DecidedBy, by)
	case a.Terms.ByAgent != moved.Details.ByAgent:
		return st.mismatch(moved.ID, "the row and the log differ on whether its agent ran it")
	case a.FinishedAt != models.InstantOf(moved.At):
		return st.mismatch(moved.ID, "the time at which it ended was changed")
	case a.PolicyVersion != moved.Details.PolicyVersion || !slices.Equal(a.Terms.Rules, moved.Details.Rules):
		return st.mismatch(moved.ID, "its policy version or rules were changed")
	}
	return nil
}

func (st *expectedState) checkErased() error {
	if a := st.action; string(a.Arguments) != "{}" || len(a.Output)+len(a.IdentityAliases)+len(a.Notes) > 0 || a.Detail+a.Reference+a.Summary != "" {
		return st.mismatch(st.erased, "it was erased, but has arguments, a summary, an output, a reference or a comment")
	}
	return nil
}

func (st *expectedState) checkPayloads() error {
	a := st.action
	switch {
	case !digest.Intact(a):
		return st.mismatch(st.argued.ID, "its arguments, run or on_behalf_of were changed")
	case st.payloadGone != 0:
		return st.mismatch(st.payloadGone, "the event's payload was deleted, but the action was never erased")
	case !slices.Equal(st.arguments, lists.Map(digest.ArgumentHistory(a), func(then jsontext.Value) string { return digest.ActionWith(a, then) })):
		return st.mismatch(st.first.ID, "the arguments that it had before an edit were changed")
	case st.first.Payload.Submission != nil && !masksTo(a, a.Reason, st.first.Payload.Submission.Reason, math.MaxInt):
		return st.mismatch(st.first.ID, "its agent's reason was changed")
	case !outputMatches(a, st.output):
		return st.mismatch(st.moved.ID, "its output was changed")
	case !referenceMatches(a, st.moved.Payload.Reference):
		return st.mismatch(st.moved.ID, "its reference is not the one in the tool's answer")
	case st.moved.Actor != audit.System && a.Detail != models.Storable(st.moved.Payload.Text):
		return st.mismatch(st.moved.ID, "its comment was changed")
	}
	return nil
}

// checkRevisions recomputes the digests that votes name, so that no row can claim that voters saw something else.
func (st *expectedState) checkRevisions(rows []*models.Revision, genuine func(*models.Revision) bool) error {
	if st.erased != 0 {
		return nil
	}
	for _, number := range slices.Sorted(maps.Keys(st.reviews)) {
		review, then := st.reviews[number], *st.action
		i := slices.IndexFunc(rows, func(row *models.Revision) bool { return row.ActionID == then.ID && row.Number == number })
		if i < 0 {
			return st.mismatch(review.eventID, "revision %d was deleted", number)
		}
		then.Revision, then.Arguments, then.Editors = number, rows[i].Arguments, review.editors
		if digest.Review(&then, rows[i].Facts) != review.digest {
			return st.mismatch(review.eventID, "revision %d is not what was sent to review", number)
		}
	}
	// The seals cover the rest: the documents, and the facts of an action that ran unasked.
	found := st.action.ReviewDigest == ""
	for _, row := range rows {
		if row.ActionID != st.action.ID {
			continue
		}
		if !genuine(row) {
			return st.mismatch(st.moved.ID, "revision %d was changed", row.Number)
		}
		found = found || digest.Review(st.action, row.Facts) == st.action.ReviewDigest
	}
	if !found {
		return st.mismatch(st.moved.ID, "revision %d was deleted", st.action.Revision)
	}
	if shown := cmp.Or(st.summarized(rows), &models.Revision{}); !masksTo(st.action, shown.Facts.Summary, st.action.Summary, words.MaxSummary) {
		return st.mismatch(st.moved.ID, "its summary was changed")
	}
	return nil
}

// checkVote also strikes the vote off, so that those without a row remain.
func (st *expectedState) checkVote(row voteRow, genuine func(models.Vote) bool) error {
	logged, vote := st.votes[row.ID], row.Vote
	if logged == nil {
		return st.mismatch(0, "no event records the vote %q", vote.ID)
	}
	delete(st.votes, vote.ID)
	cast, details := logged.cast, logged.cast.Details
	switch {
	case (vote.WithdrawnAt != 0) != (logged.withdrawal != 0):
		return st.mismatch(max(cast.ID, logged.withdrawal), "the row and the log differ on whether the vote %q was withdrawn", vote.ID)
	case !genuine(vote), row.Email != auth.ActorName(cast.Actor),
		vote.Vote != details.Vote, vote.Revision != details.Revision, vote.ReviewDigest != details.ReviewDigest,
		!slices.Equal(vote.Groups, details.Groups), vote.Signature != signatureIn(details),
		vote.FromSlack != (details.Via == models.CredentialSlack):
		return st.mismatch(cast.ID, "the vote %q was changed", vote.ID)
	case vote.Comment != cast.Payload.Text && masking.Of(st.action).Text(vote.Comment) != cast.Payload.Text:
		return st.mismatch(cast.ID, "the comment of the vote %q was changed", vote.ID)
	}
	for _, counted := range st.started.Details.Votes {
		if counted.ID == vote.ID && (counted.Uncounted != vote.Uncounted || !slices.Equal(counted.Seats, vote.Seats)) {
			return st.mismatch(st.started.ID, "the row and the log differ on how the vote %q counted", vote.ID)
		}
	}
	return nil
}

// signatureIn returns an event's signature as its vote's row holds it.
func signatureIn(details audit.Details) string {
	if details.Signature == nil {
		return ""
	}
	return string(canon.Marshal(details.Signature))
}

// masksTo reports whether a stored text, of at most so many characters, is another with the action's sensitive values masked.
// Which values those were at the time is not known, since edits and later policies add to them.
func masksTo(a *models.Action, whole, masked string, most int) bool {
	if len(a.Sensitive) == 0 {
		return masked == models.Storable(lists.Clip(whole, most))
	}
	return mask.Fits(models.Storable(whole), masked, utf8.RuneCountInString(masked) >= most)
}

// outputMatches reports whether the action's output masks to the logged one. Events
// are never rewritten, and older ones hide a value only where it is spelt exactly.
func outputMatches(a *models.Action, logged audit.Payload) bool {
	output, want := describe.LoggedOutput(a, a.Output, a.Rich()), comparableOutput(mask.Mask{}, logged)
	m := masking.Of(a)
	return bytes.Equal(comparableOutput(m, output), want) || bytes.Equal(comparableOutput(m.Exact(), output), want)
}

// referenceMatches is outputMatches for the action's reference, which its row holds masked.
func referenceMatches(a *models.Action, logged string) bool {
	if a.Reference == expectedReference(a, logged) {
		return true
	}
	unmasked := *a
	unmasked.Sensitive = nil
	return a.Reference == masking.Of(a).Exact().Text(expectedReference(&unmasked, logged))
}

// expectedState is what an action's events say that its rows should hold.
type expectedState struct {
	action *models.Action
	// first and last are its first and last events, moved the last to set its status, and argued the last to set its arguments.
	first, last, moved, argued audit.Record

	code   api.Code
	amount api.Amount
	// output is the payload that has its output.
	output  audit.Payload
	editors []string
	// arguments holds the action digest of its submission and of each edit.
	arguments []string
	reasons   []calls.Reason
	// calls counts the attempts that were begun.
	calls               int
	truncated, held     bool
	decidedAt, erasedAt models.Instant
	// reviews holds the revisions that were sent to review, by number.
	reviews map[int]loggedReview
	votes   map[string]*loggedVote
	notes   []audit.Record
	// started is the event of the call that was last begun, unless the action went back to wait after it.
	started audit.Record
	// Each of these is the id of the first event of its kind, or zero.
	erased, tampered, payloadGone int64
}

type loggedReview struct {
	eventID int64
	digest  string
	editors []string
}

type loggedVote struct {
	cast       audit.Record
	withdrawal int64
}

func newExpectedState(a *models.Action) *expectedState {
	return &expectedState{action: a, votes: map[string]*loggedVote{}, reviews: map[int]loggedReview{}}
}

func (st *expectedState) follow(record audit.Record) {
	// Facts and arguments can be large, and digests stand for them.
	record.Payload.Facts = nil
	if submission := record.Payload.Submission; submission != nil {
		submission.Arguments = nil
	}
	details := record.Details
	if st.last = record; st.first.ID == 0 {
		st.first, st.argued, st.arguments = record, record, []string{details.ActionDigest}
	}
	if record.PayloadGone {
		st.payloadGone = cmp.Or(st.payloadGone, record.ID)
	}
	switch audit.Type(record.Type) {
	case audit.Became(details.Status):
		st.followMove(record)
	case audit.Reassessed:
		st.code = api.Code(details.Code)
	case audit.Requeued:
		st.amount = *cmp.Or(details.Amount, &api.Amount{})
	case audit.Accepted, audit.Confirmed:
		st.code, st.output = api.Code(details.Code), record.Payload
	case audit.Edited:
		st.argued, st.editors = record, votes.WithEditor(st.editors, auth.ActorName(record.Actor))
		st.arguments = append(st.arguments, details.ActionDigest)
	case audit.AttemptUncertain:
		st.output, st.truncated = record.Payload, details.Truncated
	case audit.Resent:
		st.calls++
	case audit.Held, audit.Released:
		st.held = audit.Type(record.Type) == audit.Held
	case audit.VoteCast:
		st.votes[details.VoteID] = &loggedVote{cast: record}
	case audit.VoteWithdrawn:
		if vote := st.votes[details.VoteID]; vote != nil {
			vote.withdrawal = record.ID
		}
	case audit.NoteAdded, audit.QuestionAsked, audit.QuestionAnswered:
		st.notes = append(st.notes, record)
	case audit.Erased:
		st.erased, st.erasedAt = cmp.Or(st.erased, record.ID), cmp.Or(st.erasedAt, models.InstantOf(record.At))
	case audit.Tampered:
		st.tampered = cmp.Or(st.tampered, record.ID)
	}
}

func (st *expectedState) followMove(record audit.Record) {
	details := record.Details
	switch to := details.Status; {
	case to == api.StatusPending, to == api.StatusSubmitted:
		st.decidedAt = 0
	case st.moved.Details.Status == api.StatusPending && (to == api.StatusApproved || to == api.StatusRejected):
		st.decidedAt = models.InstantOf(record.At)
	}
	st.moved, st.code = record, cmp.Or(api.Code(details.Code), api.Code(details.Status))
	st.amount = *cmp.Or(details.Amount, &api.Amount{})
	if details.Status == api.StatusRunning {
		st.started = record
		st.calls++
	} else if !details.Status.Done() {
		st.started = audit.Record{}
	}
	switch details.Status {
	case api.StatusPending:
		st.reviews[details.Revision] = loggedReview{record.ID, details.ReviewDigest, slices.Clone(st.editors)}
		if record.Payload.Reasons != nil {
			st.reasons = record.Payload.Reasons
		}
	case api.StatusSucceeded, api.StatusFailed:
		st.output, st.truncated = record.Payload, details.Truncated
	case api.StatusSubmitted, api.StatusStale:
		st.output = audit.Payload{} // The tool's refusal is logged, but not kept.
	}
}

// comparableOutput writes the answer in a payload, masked, as it is stored.
func comparableOutput(m mask.Mask, payload audit.Payload) []byte {
	return canon.Marshal(audit.Payload{Output: m.Document(payload.Output), StructuredOutput: m.Document(payload.StructuredOutput)})
}

// expectedReference takes the reference from the event or the stored answer again.
func expectedReference(a *models.Action, logged string) string {
	call, ok := a.Call()
	if a.Status != api.StatusSucceeded || !ok {
		return ""
	}
	switch {
	case a.ErasedAt != 0:
		return a.Reference
	case call.ReadOnly:
		return ""
	}
	output, _ := a.Answer()
	return masking.Reference(a, cmp.Or(logged, call.ReferenceIn(output)))
}
