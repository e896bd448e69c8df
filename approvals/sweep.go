package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const sweepBatch = 500

// Sweep expires what is late.
func (w *Worker) Sweep(ctx context.Context) error {
	now, err := w.store.DB.Now(ctx)
	if err == nil {
		err = w.expire(ctx, now)
	}
	if models.Unavailable(err) {
		w.lastOutage.Store(new(time.Now()))
	}
	return err
}

func (w *Worker) expire(ctx context.Context, now models.Instant) error {
	var failures []error
	for _, overdue := range []string{"status = 'pending' AND review_by <= ?", "status = 'approved' AND run_by > 0 AND run_by <= ?"} {
		var ids []string
		err := w.store.DB.Read(ctx).Model(&models.Action{}).Where(overdue, now).Limit(sweepBatch).Pluck("id", &ids).Error
		failures = append(failures, err)
		for _, id := range ids {
			_, err := w.change(ctx, id, audit.System, (*change).expireIfLate)
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// recentOutage reports whether a lease may have lapsed only because its living holder could not reach the database.
func (w *Worker) recentOutage() bool {
	last := w.lastOutage.Load()
	return last != nil && time.Since(*last) < w.timing.Lease/2
}
