package approvals

import (
	"cmp"
	"context"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Cancel calls off an action, for its agent or an admin. If it returns nil, the call has had no effect, and is never made again.
func (s *Service) Cancel(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return s.change(ctx, id, caller.Actor(), func(c *change) error {
		if err := c.requireVisible(caller); err != nil {
			return err
		}
		if mayCancel(caller) && c.action.Status == api.StatusCancelled {
			return nil
		}
		if err := cmp.Or(requireCancellable(caller, c.action), caller.Shown.Require(ShownOf(c.action))); err != nil {
			return err
		}
		return c.move(api.StatusCancelled, cause{by: caller.Name()})
	})
}

func requireCancellable(caller auth.Caller, a *models.Action) error {
	switch {
	case !mayCancel(caller):
		return api.Problemf(api.ProblemForbidden, "Only its agent or an admin can cancel an action.")
	case !cancellable(a):
		return api.Problemf(api.ProblemNotCancellable, "It is too late to cancel: the action %s.", predicate(a))
	}
	return nil
}

// mayCancel is for a caller who sees the action, and an agent sees only its own.
func mayCancel(caller auth.Caller) bool {
	return caller.Agent != nil || caller.ActsAs(models.RoleAdmin)
}

func cancellable(a *models.Action) bool {
	return slices.Contains(transitions[a.Status], api.StatusCancelled)
}
