package approvals

import (
	"context"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

const runStopped = "The run was stopped."

// StopRun cancels what the run has waiting, and refuses what follows. Once it
// returns, no call of the run starts. One that is under way ends as it will.
func (s *Service) StopRun(ctx context.Context, caller auth.Caller, id string, stop api.Stop) (*RunView, error) {
	if err := checkText("reason", stop.Reason, maxComment); err != nil {
		return nil, err
	}
	var changes []*change
	view, err := s.steer(ctx, caller, id, func(tx *models.Tx, run *models.Run) (err error) {
		if run.StoppedAt != 0 {
			return nil
		}
		waiting, err := lockWaiting(tx, run.ID)
		if err != nil {
			return err
		}
		if run.StoppedAt, err = tx.Now(); err != nil {
			return err
		}
		run.StoppedBy, run.StopReason, run.ErasedAt = caller.Name(), strings.TrimSpace(stop.Reason), 0
		why := cause{by: caller.Name(), detail: stopNotice(run)}
		for _, action := range waiting {
			c := &change{Service: s, tx: tx, now: run.StoppedAt, actor: caller.Actor(), id: action.ID, action: &action}
			if err := c.apply(func(c *change) error { return c.move(api.StatusCancelled, why) }); err != nil {
				return err
			}
			changes = append(changes, c)
		}
		return s.saveRun(tx, run, audit.Entry{Type: audit.RunStopped, Actor: caller.Actor(), Details: audit.Details{Via: caller.Via}})
	})
	for _, c := range changes {
		if err != nil {
			c.moves = nil
		}
		c.committed() // A wake-up for a change that was rolled back is harmless.
	}
	return view, err
}

// lockWaiting locks every row before any target, and the targets all at once, as the order of locks demands.
func lockWaiting(tx *models.Tx, runID string) ([]models.Action, error) {
	// A running action is locked too, so that it cannot slip back into waiting and be authorized unseen.
	actions, err := tx.LockActionsOf(runID).All()
	if err != nil {
		return nil, err
	}
	var targets []string
	err = tx.Model(&models.Claim{}).Distinct().Where("action_id IN (?)", inRun(tx.DB, runID).Select("id")).Pluck("target", &targets).Error
	if err != nil {
		return nil, err
	}
	tx.Lock(targets...)
	return slices.DeleteFunc(actions, func(a models.Action) bool { return !cancellable(&a) }), nil
}

func stopNotice(run *models.Run) string { return strings.TrimSpace(runStopped + " " + run.StopReason) }

// steer runs fn on the locked row of a run that the caller may steer, and returns the run as it then is.
func (s *Service) steer(ctx context.Context, caller auth.Caller, id string, fn func(*models.Tx, *models.Run) error) (*RunView, error) {
	err := s.db.Write(ctx, func(tx *models.Tx) error {
		// Publishing updates every pending row, in another order than a stop locks them.
		tx.LockShared(policyLock)
		run, err := visibleRun(tx.DB, caller, id)
		if err != nil {
			return err
		}
		if err := requireSteering(tx.DB, caller, run); err != nil {
			return err
		}
		if run, err = tx.LockRun(run.ID); err != nil {
			return err
		}
		return fn(tx, run)
	})
	if err != nil {
		return nil, err
	}
	return s.GetRun(ctx, caller, id)
}

// saveRun stores a locked run, with the event that says why.
func (s *Service) saveRun(tx *models.Tx, run *models.Run, event audit.Entry) error {
	if err := tx.Select("*").Updates(run).Error; err != nil {
		return err
	}
	event.Details.RunID = run.ID
	return s.audit.Append(tx, event)
}
