package approvals

import (
	"cmp"
	"context"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// precedents is what came before a call. What has not been looked for yet is empty.
type precedents struct {
	// resent is the action that has the call's repeat key, and resentRead is true if that one is a read that can be made afresh.
	resent     *models.Action
	resentRead bool
	// Each of these is an action's id: the same write, whose target has been written since; an action on
	// the same target whose outcome was unknown; and the agent's identical call, which is open or has just succeeded.
	overwritten, unknown, identical string
	// once is true if the tool moves money or cannot be undone, and is not repeatable.
	once bool
}

// repeat is what to make of a call. The zero repeat is a call like any other.
type repeat struct {
	// same is true if the call is the resent action, and no new one.
	same bool
	// duplicateOf names the action that a new one may repeat, so that it must be reviewed.
	duplicateOf, reason string
}

// judgeRepeat is the one rule for repeats, however the call came. The first case that applies decides.
// It is asked when a repeat key is found taken, and again at each check, which knows the action's targets.
func judgeRepeat(a *models.Action, past precedents) repeat {
	switch {
	case past.resent != nil && !mayBeLaterCall(past.resent):
		return repeat{same: true}
	case past.resent != nil && past.resentRead:
		return repeat{}
	case past.resent != nil && past.overwritten == "":
		return repeat{same: true}
	case past.overwritten != "" && !a.Reviewed():
		return repeat{duplicateOf: past.overwritten, reason: words.RepeatsOverwritten}
	case past.unknown != "":
		return repeat{duplicateOf: past.unknown, reason: words.RepeatsUnknown}
	case past.identical != "" && mustNotRepeat(a, past.once):
		return repeat{duplicateOf: past.identical, reason: words.RepeatsIdentical}
	}
	return repeat{}
}

// mayBeLaterCall reports whether a call with the action's repeat key may be no resend: models
// reuse ids, and an MCP client may never collect a result. Only a key names one call for sure.
func mayBeLaterCall(first *models.Action) bool {
	return !strings.HasPrefix(first.RepeatKey, digest.ByHeader) && hasResult(first)
}

// hasResult is false of an unknown outcome, which is no answer.
func hasResult(a *models.Action) bool { return a.Status.Done() && a.Status != api.StatusUnknown }

// mustNotRepeat is false once people have been asked, and for a caller who says with a key of its own that the call is meant.
func mustNotRepeat(a *models.Action, once bool) bool {
	key, keyed := strings.CutPrefix(a.RepeatKey, digest.ByHeader)
	return once && !a.Reviewed() && (!keyed || strings.HasPrefix(key, api.AutoKeyPrefix))
}

// findResent returns the precedents of a submission whose repeat key may be taken. inForce may be nil.
func (s *Service) findResent(ctx context.Context, a *models.Action, inForce *policy.Policy) (past precedents, err error) {
	first, err := s.store.WithRepeatKey(ctx, a.Agent, a.RepeatKey)
	past.resent = first
	switch {
	case first == nil:
		return past, err
	case strings.HasPrefix(first.RepeatKey, digest.ByHeader) && first.RequestDigest != a.RequestDigest:
		return past, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for %s, which had another body.", first.ID)
	case !mayBeLaterCall(first):
		return past, nil
	case first.AuthorizedAt != 0:
		past.resentRead = len(first.Terms.Claims) == 0
	case inForce != nil:
		past.resentRead = inForce.OnlyReads(first.Tool)
	}
	if past.resentRead {
		// Calling again is a way to collect what people approved.
		past.resentRead = !strings.HasPrefix(first.RepeatKey, digest.ByJoin) || !first.Reviewed()
		return past, nil
	}
	overwritten, err := s.store.Overwritten(ctx, first)
	if overwritten {
		past.overwritten = first.ID
	}
	return past, err
}

// precedents returns those of an action that is being checked.
func (d *decision) precedents(once bool) precedents {
	past := precedents{overwritten: d.Action.DuplicateOf, unknown: d.Unknown, identical: d.Identical, once: once}
	for _, claim := range d.Claims {
		past.unknown = cmp.Or(claim.DuplicateOf, past.unknown) // It waited behind that one.
	}
	return past
}

// Collect notes that the agent is being given a finished action's result, so the same call is a new action from now on.
// An unknown outcome is no result: a repeat keeps joining it until it is settled.
func (s *Service) Collect(ctx context.Context, caller auth.Caller, id string) error {
	_, err := s.apply(ctx, id, collect{byCaller{caller}})
	return err
}

type collect struct{ byCaller }

func (c collect) decide(d *decision) error {
	a := d.Action
	if c.caller.Agent == nil || c.caller.Agent.Name != a.Agent {
		return store.ErrNotFound
	}
	if strings.HasPrefix(a.RepeatKey, digest.ByJoin) && hasResult(a) {
		a.RepeatKey = ""
		d.record(audit.Collected, audit.Details{}, nil)
	}
	return nil
}
