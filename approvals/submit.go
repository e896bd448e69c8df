package approvals

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Limits on text, in characters.
const (
	maxName    = 255
	maxComment = 10_000
	// maxArgumentNames bounds what an agent can write into the part of the log that cannot be erased.
	maxArgumentNames = 32
)

// Submit stores a proposed call for a worker to authorize. Once it returns, the
// action survives any crash. A repeat of an idempotency key returns the first action, with created false.
func (s *Service) Submit(
	ctx context.Context, caller auth.Caller, submission api.Submission, idempotencyKey string,
) (action *models.Action, created bool, err error) {
	if caller.Agent == nil {
		return nil, false, api.Problemf(api.ProblemForbidden, "Only an agent can submit an action.")
	}
	if submission, err = normalize(submission, idempotencyKey); err != nil {
		return nil, false, err
	}
	inForce, err := s.Policy(ctx)
	if err != nil && !errors.Is(err, ErrPolicyTampered) {
		return nil, false, err
	}
	action = &models.Action{
		Agent: caller.Agent.Name, Profile: caller.Agent.Profile, Owner: caller.Agent.Owner,
		OnBehalfOf: submission.OnBehalfOf, Run: submission.Run, Tool: submission.Tool,
		Arguments: submission.Arguments, Reason: submission.Reason,
		IdempotencyKey: idempotencyKey, RequestDigest: canon.Digest("request", submission),
		Fingerprint: fingerprint(submission.Tool, submission.Arguments),
		Status:      api.StatusSubmitted, Code: api.Code(api.StatusSubmitted), Revision: 1,
	}
	action.ActionDigest = actionDigest(action)
	// With no policy to ask, every argument may be sensitive.
	if action.Sensitive = argumentNames(submission.Arguments); inForce != nil {
		action.Sensitive = inForce.Handling(action.Tool).Sensitive
	}

	c := &change{Service: s, actor: audit.System, action: action}
	err = s.db.Write(ctx, func(tx *models.Tx) error {
		c.tx = tx
		refusal, err := c.joinRun(inForce)
		if err != nil {
			return err
		}
		if err := c.insert(caller, submission); err != nil || refusal == nil {
			return err
		}
		return c.apply(func(c *change) error {
			return c.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason})
		})
	})
	switch {
	case errors.Is(err, errRepeat):
		action, err = original(s.db.Read(ctx), action)
		return action, false, err
	case err != nil:
		return nil, false, err
	}
	c.committed()
	return action, true, nil
}

// errRepeat rolls back the step that a repeated submission took from its run.
var errRepeat = errors.New("the idempotency key is taken")

func (c *change) insert(caller auth.Caller, submission api.Submission) (err error) {
	if c.now, err = c.tx.Now(); err != nil {
		return err
	}
	a := c.action
	a.ID, a.CreatedAt, a.DueAt = models.NewID(models.ActionIDPrefix, c.now), c.now, c.now.Add(redeliverAfter)
	a.SearchText, c.jobs = searchText(a), []string{a.ID}
	if a.TaintedBy, err = firstUntrusted(c.tx.DB, a.Agent, a.RunID); err != nil {
		return err
	}
	inserted := c.tx.Clauses(clause.OnConflict{DoNothing: true}).Create(a)
	if inserted.Error != nil || inserted.RowsAffected == 0 {
		return cmp.Or(inserted.Error, errRepeat)
	}
	if err := admit(c.tx, a.ID, requesterAudiences(a)...); err != nil {
		return err
	}
	return c.audit.Append(c.tx, audit.Entry{
		Type: audit.Became(api.StatusSubmitted), Actor: caller.Actor(), ActionID: a.ID,
		Details: audit.Details{
			Status: a.Status, Revision: a.Revision, Tool: a.Tool, Profile: a.Profile, RunID: a.RunID,
			ActionDigest: a.ActionDigest, ArgumentNames: argumentNames(submission.Arguments),
		},
		Payload: maskedPayload(maskOf(a), &audit.Payload{Submission: &submission}),
	})
}

// original returns the action that already has the repeat's idempotency key.
func original(db *gorm.DB, repeat *models.Action) (*models.Action, error) {
	var first models.Action
	err := db.Where("agent = ? AND idempotency_key = ? AND idempotency_key <> ''", repeat.Agent, repeat.IdempotencyKey).Take(&first).Error
	switch {
	case err != nil:
		return nil, err
	case first.RequestDigest != repeat.RequestDigest:
		return nil, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for %s, which had another body.", first.ID)
	}
	return &first, nil
}

func normalize(submission api.Submission, idempotencyKey string) (_ api.Submission, err error) {
	if submission.Tool == "" {
		return submission, api.Problemf(api.ProblemInvalidRequest, "tool is required.")
	}
	for _, err := range []error{
		checkText("tool", submission.Tool, maxName),
		checkText("run", submission.Run, maxName),
		checkText("on_behalf_of", submission.OnBehalfOf, maxName),
		checkText("reason", submission.Reason, maxComment),
		checkText("Idempotency-Key", idempotencyKey, maxName),
	} {
		if err != nil {
			return submission, err
		}
	}
	// An address is stored as it compares, so that no spelling of it gets round a rule or the bar on self-approval.
	if strings.Contains(submission.OnBehalfOf, "@") {
		submission.OnBehalfOf = auth.NormalizeEmail(submission.OnBehalfOf)
	}
	submission.Arguments, err = canonicalArguments(submission.Arguments)
	return submission, err
}

func checkText(field, text string, most int) error {
	switch {
	case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		return api.Problemf(api.ProblemInvalidRequest, "%s must be valid UTF-8 without NUL characters.", field)
	case utf8.RuneCountInString(text) > most:
		return api.Problemf(api.ProblemInvalidRequest, "%s is longer than %d characters.", field, most)
	}
	return nil
}

// canonicalArguments accepts an object, or a string that holds one, as models emit it.
// Only nothing, null and the empty string mean {}: broken JSON never does.
func canonicalArguments(text jsontext.Value) (jsontext.Value, error) {
	var err error
	switch trimmed := bytes.TrimSpace(text); {
	case string(trimmed) == "null": // Kind looks only at the first byte, and would take "nan" for null.
		text = nil
	case text.Kind() == jsontext.KindString:
		text, err = jsontext.AppendUnquote(nil, trimmed)
	}
	if err == nil && len(text) == 0 {
		return jsontext.Value("{}"), nil
	}
	if err == nil {
		text, err = canon.Parse(text)
	}
	switch {
	case errors.Is(err, canon.ErrTooDeep):
		return nil, api.Problemf(api.ProblemTooDeep, "arguments: %v.", err)
	case err != nil:
		return nil, api.Problemf(api.ProblemInvalidArguments, "arguments: %v.", err)
	case text.Kind() != jsontext.KindBeginObject:
		return nil, api.Problemf(api.ProblemInvalidArguments, "arguments must be a JSON object, or a string that holds one.")
	}
	return text, nil
}

func argumentNames(arguments jsontext.Value) []string {
	var fields map[string]jsontext.Value
	if json.Unmarshal(arguments, &fields) != nil {
		return nil
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool { return len(name) > maxName })
	return names[:min(len(names), maxArgumentNames)]
}
