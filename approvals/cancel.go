package approvals

import (
	"cmp"
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Cancel calls off an action, for its agent or an admin. If it returns nil, the call has had no effect, and is never made again.
func (s *Service) Cancel(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return s.change(ctx, id, caller.Actor(), func(c *change) error {
		if err := c.requireVisible(caller); err != nil {
			return err
		}
		if votes.MayCancel(caller) && c.action.Status == api.StatusCancelled {
			return nil
		}
		if err := cmp.Or(votes.RequireCancellable(caller, c.action), caller.Shown.Require(describe.ShownOf(c.action))); err != nil {
			return err
		}
		return c.move(api.StatusCancelled, cause{by: caller.Name()})
	})
}

// CancelWaiting cancels the locked actions of a run that tx is stopping. Call committed once tx has.
func (s *Service) CancelWaiting(tx *models.Tx, by auth.Caller, run *models.Run, waiting []models.Action) (committed func(), err error) {
	var changes []*change
	why := cause{by: by.Name(), detail: words.StopNotice(run)}
	for _, action := range waiting {
		c := &change{Service: s, tx: tx, now: run.StoppedAt, actor: by.Actor(), id: action.ID, action: &action}
		if err := c.apply(func(c *change) error { return c.move(api.StatusCancelled, why) }); err != nil {
			return nil, err
		}
		changes = append(changes, c)
	}
	return allCommitted(changes), nil
}

func allCommitted(changes []*change) func() {
	return func() {
		for _, c := range changes {
			c.committed()
		}
	}
}
