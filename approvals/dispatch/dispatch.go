// Package dispatch gives a worker its jobs, from the queue and from what is overdue, and runs its periodic tasks.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/internal/queue"
)

// Run works until ctx ends. It then starts nothing new, and returns once the
// tool calls that are under way have ended and been recorded.
func Run(ctx context.Context, stored *store.Store, worker *approvals.Worker, member *fleet.Member, timing approvals.Timing, log *slog.Logger) error {
	group, ctx := errgroup.WithContext(ctx)
	d := &dispatcher{store: stored, worker: worker, log: log, slots: newSlots(cmp.Or(timing.Slots, DefaultSlots))}
	defer d.jobs.Wait()
	repeat := func(name string, task func(context.Context) error) error {
		return periodic.Repeat(ctx, log, timing.Sweep, name, task)
	}
	group.Go(func() error { return d.takeQueued(ctx) })
	group.Go(func() error { return repeat("take up overdue work", d.takeOverdue) })
	group.Go(func() error {
		defer member.Withdraw(ctx)
		return repeat("report this worker's state", member.Report)
	})
	group.Go(func() error { return repeat("publish the upstreams' tools", member.RefreshUpstreams) })
	group.Go(func() error { return repeat("sweep", worker.Sweep) })
	group.Go(func() error { return repeat("seal the audit log", stored.Audit.Seal) })
	return group.Wait()
}

// dispatcher takes jobs off the queue as fast as they come, so that none waits behind a flood, and runs each in a slot.
type dispatcher struct {
	store  *store.Store
	worker *approvals.Worker
	log    *slog.Logger
	slots  *slots
	jobs   sync.WaitGroup
}

func (d *dispatcher) takeQueued(ctx context.Context) error {
	return d.store.Queue.Consume(ctx, func(job queue.Job) { d.take(ctx, job) })
}

func (d *dispatcher) take(ctx context.Context, job queue.Job) {
	if d.slots.take(job) {
		d.run(ctx, job)
	}
}

// run does the work of a job that has a slot, and then starts those that were waiting for it.
func (d *dispatcher) run(ctx context.Context, job queue.Job) {
	d.jobs.Go(func() {
		defer func() {
			// One action must not end the calls of all the others.
			if cause := recover(); cause != nil {
				d.log.Error("a job did not end cleanly", "action", job.ActionID, "error", cause, "stack", string(debug.Stack()))
			}
			if ctx.Err() != nil {
				return
			}
			for _, next := range d.slots.release(job) {
				d.run(ctx, next)
			}
		}()
		err := d.worker.Process(ctx, job.ActionID)
		if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNotFound) {
			d.log.Error("a job failed; the sweeper will bring it back", "action", job.ActionID, "error", err)
		}
	})
}

// setAsideRecheck is for a job that already waits for a slot here. It covers this worker's death, and lets an idler one help.
const setAsideRecheck = 10 * time.Second

// overdueBatches is how many a worker takes in one sweep, which is a little more than it can work off.
const overdueBatches = 4

// takeOverdue takes up what is due: lost jobs, retries and lapsed leases alike. They skip the queue, where a backlog
// sent again and again would delay everyone. The batch is filled from each agent and status in turn, for the same reason.
func (d *dispatcher) takeOverdue(ctx context.Context) error {
	for range overdueBatches {
		if full, err := d.takeOverdueBatch(ctx); !full || err != nil {
			return err
		}
	}
	return nil
}

func (d *dispatcher) takeOverdueBatch(ctx context.Context) (full bool, err error) {
	now, err := d.store.DB.Now(ctx)
	if err != nil {
		return false, err
	}
	due, err := d.store.Due(ctx, now)
	var fresh, waiting []string
	for _, row := range due {
		if d.slots.waiting(row.Job()) {
			waiting = append(waiting, row.ID)
		} else {
			fresh = append(fresh, row.ID)
		}
	}
	_, waitingErr := d.store.Postpone(ctx, waiting, now, now.Add(setAsideRecheck))
	ours, freshErr := d.store.Postpone(ctx, fresh, now, now.Add(store.RedeliverAfter))
	for _, row := range due {
		if freshErr == nil && slices.Contains(ours, row) {
			d.take(ctx, row.Job())
		}
	}
	return len(due) == store.SweepBatch, cmp.Or(err, waitingErr, freshErr)
}
