package approvals

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
)

// authorize assesses a submitted action, or a pending one again. It reports whether the action needs more work at once.
func (w *Worker) authorize(ctx context.Context, action *models.Action) (again bool, err error) {
	f, err := w.examine(ctx, action)
	if err != nil {
		return false, err
	}
	var first *attempt
	held, asked := hold{actionID: action.ID, lease: rand.Text()}, time.Now()
	_, err = w.conclude(ctx, f, func(c *change) (err error) {
		if unconfirmed, err := c.holdIfUnconfirmed(); unconfirmed || err != nil {
			return err
		}
		if err := c.move(api.StatusApproved, cause{}); err != nil {
			return err
		}
		// With no targets to wait for, what was just checked is the last check.
		if a := c.action; !a.Reviewed() && len(a.Terms.Claims) == 0 {
			first, err = c.start(f.assessment.Facts, held.lease, w.timing.Lease, asked)
			return err
		}
		// This job goes straight on; the due time covers its death.
		c.action.DueAt, again = c.now.Add(store.RedeliverAfter), true
		return nil
	})
	if first == nil {
		return again, err
	}
	defer w.keepLease(ctx, held)()
	return w.carryOut(ctx, held, first, err)
}
