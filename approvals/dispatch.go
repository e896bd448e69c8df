package approvals

import (
	"cmp"
	"context"
	"runtime/debug"
	"sync"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/models"
)

// dispatcher takes jobs off the queue as fast as they come, so that none waits behind a flood, and runs each in a slot.
type dispatcher struct {
	*Worker
	slots *slots
	jobs  sync.WaitGroup
}

func newDispatcher(w *Worker) *dispatcher {
	return &dispatcher{Worker: w, slots: newSlots(cmp.Or(w.timing.Slots, DefaultSlots))}
}

func (d *dispatcher) takeQueued(ctx context.Context) error {
	return d.queue.Consume(ctx, func(id string) {
		action, err := d.load(ctx, id)
		d.noteFailure(ctx, id, err)
		if action == nil {
			return
		}
		if j := jobOf(action); d.slots.take(j) {
			d.run(ctx, j, action)
		}
	})
}

// run does the work of a job that has a slot, and then starts those that were waiting for it.
// action is nil unless it has just been read.
func (d *dispatcher) run(ctx context.Context, j job, action *models.Action) {
	d.jobs.Go(func() {
		defer func() {
			// One action must not end the calls of all the others.
			if cause := recover(); cause != nil {
				d.log.Error("a job did not end cleanly", "action", j.id, "error", cause, "stack", string(debug.Stack()))
			}
			if ctx.Err() != nil {
				return
			}
			for _, next := range d.slots.release(j) {
				d.run(ctx, next, nil)
			}
		}()
		if ctx := models.AsParty(ctx, j.agent); action == nil {
			d.noteFailure(ctx, j.id, d.Process(ctx, j.id))
		} else {
			d.noteFailure(ctx, j.id, d.advance(ctx, action))
		}
	})
}

func (d *dispatcher) noteFailure(ctx context.Context, id string, err error) {
	if err != nil && ctx.Err() == nil {
		d.log.Error("a job failed; the sweeper will bring it back", "action", id, "error", err)
	}
}

// load returns nil if there is no such action.
func (w *Worker) load(ctx context.Context, id string) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, nil
	}
	return models.Select[models.Action](w.db.Read(ctx), "WHERE id = ?", id).First()
}
