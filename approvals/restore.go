package approvals

import (
	"context"
	"errors"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// A restored database is from the past. Whatever is open in it may have run since, and whatever came later
// is forgotten, its idempotency key included. So nothing that it holds runs without a person's new decision.

const (
	restorePause = "The database was restored from a backup. An admin must check what has run, and who has lost access, since it was made."
	restoreDoubt = "the database was restored from a backup in which this was still open, so it may have run since"
)

// Quarantined lists what a restore did with the actions that were open.
type Quarantined struct {
	// Unknown holds those that were on their way to running, and Pending those that wait for review.
	Unknown, Pending []string
}

// Quarantine makes a database from the past safe to start on. No worker may be running.
func (s *Service) Quarantine(ctx context.Context) (q Quarantined, err error) {
	if err := s.Pause(ctx, auth.Operator(), models.PauseEverything, "", restorePause); err != nil {
		return q, err
	}
	if err := s.db.Write(ctx, forgetWhatWasDue); err != nil {
		return q, err
	}
	var open []string
	statuses := slices.DeleteFunc(api.Statuses(), api.Status.Done)
	if err := s.db.Read(ctx).Model(&models.Action{}).Where("status IN ?", statuses).Order("id").Pluck("id", &open).Error; err != nil {
		return q, err
	}
	for _, id := range open {
		_, err := s.change(ctx, id, audit.System, func(c *change) error {
			if c.action.Status != api.StatusPending {
				q.Unknown = append(q.Unknown, id)
				return c.doubt()
			}
			q.Pending, c.action.RestoredAt = append(q.Pending, id), c.now
			return c.record(audit.Restored, audit.Details{}, nil)
		})
		if err != nil {
			return q, err
		}
	}
	return q, s.db.Write(ctx, func(tx *models.Tx) error {
		// The backup's servers are not running on this copy, and a server that starts need not wait for them.
		tx.Queue("DELETE FROM servers")
		if err := s.revokeAllGrants(tx); err != nil {
			return err
		}
		return s.audit.Append(tx, audit.Entry{Type: audit.DatabaseRestored, Actor: audit.Operator})
	})
}

// restoreGaps says so while the credentials of a restored backup are suspended.
func (s *Service) restoreGaps(ctx context.Context) ([]Gap, error) {
	suspended, err := auth.AnySuspended(s.db.Read(ctx))
	if !suspended {
		return nil, err
	}
	return []Gap{{
		"The keys, tokens and sign-ins of the restored backup do not work yet.",
		"Run twokey resume, which lists them first.",
	}}, nil
}

// forgetWhatWasDue drops the look-ups and messages that were due. They have been carried out since, and
// to say "failed" of an action again would invite a retry of a retry that may have paid.
// Refunds are still watched, since the record must be true, but one that fails then comes with a warning.
func forgetWhatWasDue(tx *models.Tx) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	return errors.Join(
		tx.Exec("UPDATE actions SET restored_at = ? WHERE status = ? AND due_at > 0", now, api.StatusSucceeded).Error,
		tx.Exec("UPDATE actions SET due_at = 0, lease = '' WHERE status = ?", api.StatusUnknown).Error,
		tx.Exec("DELETE FROM deliveries WHERE state = ?", models.DeliveryQueued).Error,
		tx.Exec("UPDATE notification_cursors SET position = (SELECT COALESCE(MAX(position) + 1, 0) FROM events)").Error,
	)
}

// revokeAllGrants is because a grant runs calls unasked, and may have been revoked since.
func (s *Service) revokeAllGrants(tx *models.Tx) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	var runs []string
	if err := tx.Model(&models.Grant{}).Where("revoked_at = 0 AND expires_at > ?", now).Distinct().Pluck("run_id", &runs).Error; err != nil {
		return err
	}
	for _, run := range runs {
		if _, err := s.revokeGrants(tx, audit.Operator, run, func(givenGrant) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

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
	if err != nil || slices.ContainsFunc(s.votes, func(v CastVote) bool { return v.CastAt > c.action.RestoredAt }) {
		return false, err
	}
	return true, c.doubt()
}

const heldByRestore = "It cannot be approved until the pause is lifted."

// awaitRestoreChecks keeps a restored action from being approved before an admin has found out what has run.
func (c *change) awaitRestoreChecks(vote api.Vote) error {
	if c.action.RestoredAt == 0 || vote != api.Approve {
		return nil
	}
	pause, err := pauseOn(c.tx.DB, c.action)
	if pause != nil {
		return api.Problemf(api.ProblemForbidden, "%s %s", heldByRestore, pause.Reason)
	}
	return err
}

// mayHaveRunBefore is true of a restored action of which it would otherwise be said that nothing was executed.
func mayHaveRunBefore(a *models.Action) bool {
	return a.RestoredAt != 0 && !slices.Contains([]api.Status{api.StatusRunning, api.StatusSucceeded, api.StatusUnknown}, a.Status)
}

// RestoreWarning says what a restored action may have done that the database has forgotten.
func RestoreWarning(a *models.Action) string {
	if a.StartedAt != 0 && a.StartedAt < a.RestoredAt {
		return "The database has been restored from a backup since, so the refund may have been made again already; check the tool's own records."
	}
	return "It was pending in a backup that has been restored, so it may have run already; check the tool's own records."
}

func restoreWarning(a *models.Action) string {
	if !mayHaveRunBefore(a) {
		return ""
	}
	return " " + RestoreWarning(a)
}
