package approvals

import (
	"context"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Resolve records what a person found out about an unknown outcome, and frees the action's targets.
func (s *Service) Resolve(ctx context.Context, caller auth.Caller, id string, resolution api.Resolution) (*models.Action, error) {
	return s.change(ctx, id, caller.Actor(), func(c *change) error {
		if err := c.requireVisible(caller); err != nil {
			return err
		}
		if err := store.RequireResolver(c.tx.DB, caller, id); err != nil {
			return err
		}
		if err := checkResolution(resolution); err != nil {
			return err
		}
		a, why := c.action, cause{detail: strings.TrimSpace(resolution.Comment), by: caller.Name()}
		if a.Status != api.StatusUnknown {
			return api.Problemf(api.ProblemNotUnknown, "There is nothing to resolve: the action %s.", words.Predicate(a))
		}
		if resolution.Outcome == api.StatusFailed {
			// "Failed" invites a retry, which would pay twice if the first call then landed.
			if c.now < a.InFlightUntil {
				return api.Problemf(api.ProblemCallUnderWay, "The call could still be under way. Check again in %s.",
					(a.InFlightUntil.Sub(c.now) + time.Second).Truncate(time.Second))
			}
			why.code = api.CodeResolved
		}
		a.Output, a.OutputTruncated = nil, false // It was the answer that proved nothing.
		if err := c.move(resolution.Outcome, why); err != nil {
			return err
		}
		if call, ok := c.storedCall(); ok && call.Stripe != nil && a.Status == api.StatusSucceeded {
			c.handOver() // It is watched like any other refund.
		}
		return nil
	})
}

// Dismiss takes an action that has ended badly off the list of those that need attention.
func (s *Service) Dismiss(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return s.change(ctx, id, caller.Actor(), func(c *change) error {
		if err := c.requireVisible(caller); err != nil {
			return err
		}
		if err := store.RequireResolver(c.tx.DB, caller, id); err != nil || !c.action.Attention {
			return err
		}
		if c.action.Status == api.StatusUnknown {
			return api.Problemf(api.ProblemInvalidRequest, "An unknown outcome must be resolved, not dismissed.")
		}
		if err := caller.Shown.Require(describe.EndingOf(c.action)); err != nil {
			return err
		}
		c.action.Attention = false
		return c.record(audit.Dismissed, audit.Details{}, nil)
	})
}

func checkResolution(resolution api.Resolution) error {
	switch {
	case resolution.Outcome != api.StatusSucceeded && resolution.Outcome != api.StatusFailed:
		return api.Problemf(api.ProblemInvalidRequest, `outcome must be "succeeded" or "failed".`)
	case strings.TrimSpace(resolution.Comment) == "":
		return api.Problemf(api.ProblemInvalidRequest, "A comment is required: say how you know what happened.")
	}
	return words.CheckText("comment", resolution.Comment, words.MaxComment)
}
