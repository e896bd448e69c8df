package approvals

import (
	"context"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
)

const restoreDoubt = "the database was restored from a backup in which this was still open, so it may have run since"

// doubt leaves the outcome to a person. A look-up would know only the key of this revision, and a later one may have run.
func (c *change) doubt() error {
	c.action.RestoredAt = 0
	return c.leaveToPerson(restoreDoubt)
}

// holdIfUnconfirmed is for a restored action that is cleared by its old approvals, and not by someone who was warned.
func (c *change) holdIfUnconfirmed() (held bool, err error) {
	if c.action.RestoredAt == 0 {
		return false, nil
	}
	s, err := c.standing()
	if err != nil || slices.ContainsFunc(s.Votes, func(v votes.Cast) bool { return v.CastAt > c.action.RestoredAt }) {
		return false, err
	}
	return true, c.doubt()
}

// awaitRestoreChecks keeps a restored action from being approved before an admin has found out what has run.
func (c *change) awaitRestoreChecks(vote api.Vote) error {
	if c.action.RestoredAt == 0 || vote != api.Approve {
		return nil
	}
	pause, err := store.PauseOn(c.tx.DB, c.action)
	if pause != nil {
		return api.Problemf(api.ProblemForbidden, "%s %s", words.HeldByRestore, pause.Reason)
	}
	return err
}

// MarkRestored marks an open action of a restored database. Unless the action is pending, its outcome becomes unknown.
func (s *Service) MarkRestored(ctx context.Context, id string) (pending bool, err error) {
	_, err = s.change(ctx, id, audit.System, func(c *change) error {
		pending = c.action.Status == api.StatusPending
		if !pending {
			return c.doubt()
		}
		c.action.RestoredAt = c.now
		return c.record(audit.Restored, audit.Details{}, nil)
	})
	return pending, err
}
