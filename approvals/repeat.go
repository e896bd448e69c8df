package approvals

import (
	"context"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// repeatWindow is how long after a success a call like it is taken for a retry.
const repeatWindow = time.Hour

// precedents is what came before a call. What has not been looked for yet is empty.
type precedents struct {
	// resent is the action that has the call's repeat key, and resentRead is true if that one is a read that can be made afresh.
	resent     *models.Action
	resentRead bool
	// Each of these is an action's id. See findOverwrite, findUnknown and findIdentical.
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

// arrival is how a submission came, as far as that tells a repeat from a new action.
type arrival struct {
	idempotencyKey string
	// joins is for a caller that can send neither a key nor a call id, and spareRun the run to use if it must name one.
	joins    bool
	spareRun string
}

// repeatKey decides what counts as a repeat: a submission of the same agent with the same key, unless that is empty.
// The action digest covers the agent, the run and the call.
func repeatKey(a *models.Action, how arrival) string {
	switch {
	case how.idempotencyKey != "":
		return digest.ByHeader + how.idempotencyKey
	case a.CallID != "":
		// Models reuse ids, so an id alone says nothing.
		return digest.ByCallID + canon.Digest("call", []string{a.CallID, a.ActionDigest})
	case how.joins:
		return digest.ByJoin + a.ActionDigest
	}
	return ""
}

// SubmitOrJoin is Submit for a caller that seldom marks its retries. With no key, the same call is the same action until
// Collect says that its result was delivered. If the profile needs a run and the submission names none,
// it goes into spareRun, which has no bearing on what is a repeat: a client that reconnects must not pay twice.
func (s *Service) SubmitOrJoin(
	ctx context.Context, caller auth.Caller, submission api.Submission, idempotencyKey, spareRun string,
) (action *models.Action, created bool, err error) {
	return s.submit(ctx, caller, submission, arrival{idempotencyKey: idempotencyKey, joins: true, spareRun: spareRun})
}

// Collect notes that the agent is being given a finished action's result, so the same call is a new action from now on.
// An unknown outcome is no result: a repeat keeps joining it until it is settled.
func (s *Service) Collect(ctx context.Context, caller auth.Caller, id string) error {
	_, err := s.change(ctx, id, caller.Actor(), func(c *change) error {
		a := c.action
		switch {
		case caller.Agent == nil || caller.Agent.Name != a.Agent:
			return store.ErrNotFound
		case !strings.HasPrefix(a.RepeatKey, digest.ByJoin) || !hasResult(a):
			return nil
		}
		a.RepeatKey = ""
		return c.record(audit.Collected, audit.Details{}, nil)
	})
	return err
}
