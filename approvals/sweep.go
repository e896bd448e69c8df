package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/models"
)

const sweepBatch = 500

// Sweep expires what is late, and enqueues what is due: lost jobs, retries and lapsed leases alike.
func (w *Worker) Sweep(ctx context.Context) error {
	now, err := w.db.Now(ctx)
	if err == nil {
		err = errors.Join(w.redeliver(ctx, now), w.expire(ctx, now))
	}
	if models.Unavailable(err) {
		w.lastOutage.Store(new(time.Now()))
	}
	return err
}

// redeliver fills its batch from each agent and status in turn, so that no backlog keeps other work out of it.
func (w *Worker) redeliver(ctx context.Context, now models.Instant) error {
	var due []string
	err := w.db.Read(ctx).Raw(`SELECT id FROM actions WHERE due_at > 0 AND due_at <= ?
		ORDER BY ROW_NUMBER() OVER (PARTITION BY agent, status ORDER BY due_at) LIMIT ?`, now, sweepBatch).Scan(&due).Error
	if err != nil || len(due) == 0 {
		return err
	}
	err = w.db.Write(ctx, func(tx *models.Tx) (err error) {
		due, err = tx.Postpone(due, now, now.Add(redeliverAfter))
		return err
	})
	for _, id := range due {
		w.queue.Enqueue(id)
	}
	return err
}

func (w *Worker) expire(ctx context.Context, now models.Instant) error {
	var failures []error
	for _, overdue := range []string{"status = 'pending' AND review_by <= ?", "status = 'approved' AND run_by <= ?"} {
		var ids []string
		err := w.db.Read(ctx).Model(&models.Action{}).Where(overdue, now).Limit(sweepBatch).Pluck("id", &ids).Error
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
