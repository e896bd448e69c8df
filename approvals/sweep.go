package approvals

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const (
	sweepBatch = 500
	// setAsideRecheck is for a job that already waits for a slot here. It covers this worker's death, and lets an idler one help.
	setAsideRecheck = 10 * time.Second
)

// Sweep expires what is late.
func (w *Worker) Sweep(ctx context.Context) error {
	now, err := w.db.Now(ctx)
	if err == nil {
		err = w.expire(ctx, now)
	}
	if models.Unavailable(err) {
		w.lastOutage.Store(new(time.Now()))
	}
	return err
}

// takeOverdue takes up what is due: lost jobs, retries and lapsed leases alike. They skip the queue, where a backlog
// sent again and again would delay everyone. The batch is filled from each agent and status in turn, for the same reason.
func (d *dispatcher) takeOverdue(ctx context.Context) error {
	now, err := d.db.Now(ctx)
	if err != nil {
		return err
	}
	due, err := models.Select[models.Errand](d.db.Read(ctx), `WHERE due_at > 0 AND due_at <= ?
		ORDER BY ROW_NUMBER() OVER (PARTITION BY agent, status ORDER BY due_at) LIMIT ?`, now, sweepBatch).All()
	if len(due) == 0 {
		return err
	}
	var fresh, waiting []string
	for _, errand := range due {
		if d.slots.waiting(jobFor(errand)) {
			waiting = append(waiting, errand.ID)
		} else {
			fresh = append(fresh, errand.ID)
		}
	}
	err = d.db.Write(ctx, func(tx *models.Tx) (err error) {
		if _, err = tx.Postpone(waiting, now, now.Add(setAsideRecheck)); err == nil {
			fresh, err = tx.Postpone(fresh, now, now.Add(redeliverAfter))
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, errand := range due {
		if slices.Contains(fresh, errand.ID) {
			d.take(ctx, jobFor(errand))
		}
	}
	return nil
}

func (w *Worker) expire(ctx context.Context, now models.Instant) error {
	var failures []error
	for _, overdue := range []string{"status = 'pending' AND review_by <= ?", "status = 'approved' AND run_by > 0 AND run_by <= ?"} {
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
