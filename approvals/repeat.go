package approvals

import (
	"context"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// The kinds of repeat key.
const (
	byHeader = "key:"
	byCallID = "call:"
	byJoin   = "join:"
)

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
		return byHeader + how.idempotencyKey
	case a.CallID != "":
		// Models reuse ids, so an id alone says nothing.
		return byCallID + canon.Digest("call", []string{a.CallID, a.ActionDigest})
	case how.joins:
		return byJoin + a.ActionDigest
	}
	return ""
}

// original returns the action that has the repeat's key, or nil if that has just been given up.
func original(db *gorm.DB, repeat *models.Action) (*models.Action, error) {
	first, err := models.Find[models.Action](db.Where("agent = ? AND repeat_key = ? AND repeat_key <> ''", repeat.Agent, repeat.RepeatKey))
	if first != nil && strings.HasPrefix(first.RepeatKey, byHeader) && first.RequestDigest != repeat.RequestDigest {
		return nil, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for %s, which had another body.", first.ID)
	}
	return first, err
}

// SubmitOrJoin is Submit for a caller that cannot mark its retries. The same call is the same action until
// Collect says that its result was delivered. If the profile needs a run and the submission names none,
// it goes into spareRun, which has no bearing on what is a repeat: a client that reconnects must not pay twice.
func (s *Service) SubmitOrJoin(
	ctx context.Context, caller auth.Caller, submission api.Submission, spareRun string,
) (action *models.Action, created bool, err error) {
	return s.submit(ctx, caller, submission, arrival{joins: true, spareRun: spareRun})
}

// Collect notes that the agent is being given a finished action's result, so the same call is a new action from now on.
// An unknown outcome is no result: a repeat keeps joining it until it is settled.
func (s *Service) Collect(ctx context.Context, caller auth.Caller, id string) error {
	_, err := s.change(ctx, id, caller.Actor(), func(c *change) error {
		a := c.action
		switch {
		case caller.Agent == nil || caller.Agent.Name != a.Agent:
			return errNotFound
		case !strings.HasPrefix(a.RepeatKey, byJoin) || !a.Status.Done() || a.Status == api.StatusUnknown:
			return nil
		}
		a.RepeatKey = ""
		return c.record(audit.Collected, audit.Details{}, nil)
	})
	return err
}
