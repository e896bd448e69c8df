package approvals

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"runtime/debug"
	"strconv"
	"sync"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

func jobFor(e models.Errand) queue.Job {
	return queue.Job{ActionID: e.ID, Status: e.Status, Agent: nameHash(e.Agent), Tool: nameHash(e.Tool)}
}

func nameHash(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

// asAgent has writes take their turns as the agent's, whether they store its actions or work on them.
func asAgent(ctx context.Context, agent uint32) context.Context {
	return models.AsParty(ctx, strconv.Itoa(int(agent)))
}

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
	return d.queue.Consume(ctx, func(job queue.Job) { d.take(ctx, job) })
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
		err := d.work(asAgent(ctx, job.Agent), job)
		if err != nil && ctx.Err() == nil && !errors.Is(err, errNotFound) {
			d.log.Error("a job failed; the sweeper will bring it back", "action", job.ActionID, "error", err)
		}
	})
}

// work is Process, but does not read an approved action first: taking its lease does that.
func (d *dispatcher) work(ctx context.Context, job queue.Job) error {
	if job.Status == api.StatusApproved {
		if again, err := d.execute(ctx, job.ActionID); !goesOn(again, err) {
			return err
		}
	}
	return d.Process(ctx, job.ActionID)
}
