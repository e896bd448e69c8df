package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// A restored database is from the past. Whatever is open in it may have run since, and whatever came later
// is forgotten, its idempotency key included. So nothing that it holds runs without a person's new decision.

const restorePause = "The database was restored from a backup. An admin must check what has run, and who has lost access, since it was made."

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
	if err := s.store.DB.Write(ctx, forgetWhatWasDue); err != nil {
		return q, err
	}
	var open []*models.Action
	statuses := slices.DeleteFunc(api.Statuses(), api.Status.Done)
	if err := s.store.DB.Read(ctx).Select("id", "agent").Where("status IN ?", statuses).Order("id").Find(&open).Error; err != nil {
		return q, err
	}
	for _, a := range open {
		switch pending, err := s.actions.MarkRestored(ctx, a.ID); {
		case err != nil:
			return q, err
		case pending:
			q.Pending = append(q.Pending, a.ID)
		case !a.IsRequest():
			q.Unknown = append(q.Unknown, a.ID)
		}
	}
	return q, s.store.DB.Write(ctx, func(tx *models.Tx) error {
		// The backup's servers are not running on this copy, and a server that starts need not wait for them.
		if err := errors.Join(tx.Exec("DELETE FROM servers").Error, s.revokeAllGrants(tx)); err != nil {
			return err
		}
		return s.store.Audit.Append(tx, audit.Entry{Type: audit.DatabaseRestored, Actor: audit.Operator})
	})
}

// forgetWhatWasDue drops the look-ups and messages that were due. They have been carried out since, and
// to say "failed" of an action again would invite a retry of a retry that may have paid.
// Refunds are still watched, since the record must be true, but one that fails then comes with a warning.
// A request's link or key may have been collected, so it cannot be any more.
func forgetWhatWasDue(tx *models.Tx) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	return errors.Join(
		tx.Exec("UPDATE actions SET restored_at = ? WHERE status = ? AND (due_at > 0 OR agent = ?)", now, api.StatusSucceeded, models.RequestAgent).Error,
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
		if _, err := s.store.RevokeGrants(tx, audit.Operator, run, func(grants.Given) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}
