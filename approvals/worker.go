package approvals

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/chore"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
)

// Timing sets a worker's pace.
type Timing struct {
	// Lease is how long a silent worker keeps an action. It is renewed three times as often.
	Lease time.Duration
	// Sweep is the interval of the sweeper and the audit sealer.
	Sweep time.Duration
	// Reread holds the pause before each further try to read a target. What people have approved is tried for longer.
	Reread []time.Duration
	// Resend holds the pause before each further attempt at an idempotent call.
	Resend []time.Duration
	// LookUp holds the pause before each further look-up of an unknown outcome. The first is at once.
	LookUp []time.Duration
	// Retention is how long a finished action keeps its payloads. Zero is for ever.
	Retention time.Duration
	// Slots is how many actions it works on at once. Zero is DefaultSlots.
	Slots int
}

// DefaultTiming returns the pace of a real deployment.
func DefaultTiming() Timing {
	return Timing{
		Lease:  10 * time.Second,
		Sweep:  500 * time.Millisecond,
		Reread: []time.Duration{time.Second, 2 * time.Second, 4 * time.Second},
		Resend: []time.Duration{time.Second, 3 * time.Second, 9 * time.Second},
		LookUp: []time.Duration{
			2 * time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute,
			15 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour, 4 * time.Hour, 8 * time.Hour, 8 * time.Hour,
		},
	}
}

// Worker authorizes, executes and sweeps. Any number may run against one database.
type Worker struct {
	*Service
	executor *executor.Executor
	timing   Timing
	log      *slog.Logger

	// lastOutage is when the database last failed the sweeper, if ever.
	lastOutage    atomic.Pointer[time.Time]
	heartbeat     heartbeat
	listings      listings
	reassessments pacer
}

// NewWorker returns a worker for the service's actions.
func NewWorker(service *Service, tools *executor.Executor, timing Timing, log *slog.Logger) *Worker {
	return &Worker{Service: service, executor: tools, timing: timing, log: log, reassessments: newPacer()}
}

// Run works until ctx ends. It then starts nothing new, and returns once the
// tool calls that are under way have ended and been recorded.
func (w *Worker) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	d := newDispatcher(w)
	defer d.jobs.Wait()
	group.Go(func() error { return d.takeQueued(ctx) })
	group.Go(func() error { return w.repeat(ctx, "take up overdue work", d.takeOverdue) })
	group.Go(func() error { return w.keepReporting(ctx) })
	group.Go(func() error { return w.repeat(ctx, "publish the upstreams' tools", w.tendUpstreams) })
	group.Go(func() error { return w.repeat(ctx, "sweep", w.Sweep) })
	group.Go(func() error { return w.repeat(ctx, "seal the audit log", w.audit.Seal) })
	if w.timing.Retention > 0 {
		group.Go(func() error {
			return w.repeat(ctx, "erase what is past its retention", chore.Sparingly(w.applyRetention))
		})
	}
	return group.Wait()
}

// Process takes an action as far as it can go without a person. It is safe to call
// at any time and from any number of workers: the row says what, if anything, is due.
func (w *Worker) Process(ctx context.Context, id string) error {
	if !selection.WellFormed(id) {
		return nil
	}
	for {
		action, err := models.Select[models.Action](w.db.Read(ctx), "WHERE id = ?", id).First()
		var again bool
		switch {
		case action == nil:
		case action.Status == api.StatusSubmitted, action.Status == api.StatusPending && action.DueAt != 0:
			again, err = w.authorize(ctx, action)
		case action.Status == api.StatusApproved:
			again, err = w.execute(ctx, id)
		case awaitsLookUp(action):
			err = w.lookUp(ctx, id)
		case action.Status == api.StatusRunning:
			err = w.recover(ctx, id)
		}
		if !goesOn(again, err) {
			return err
		}
	}
}

// goesOn reports whether a step that ended so is to be followed by another at once.
func goesOn(again bool, err error) bool {
	return errors.Is(err, errPolicyReplaced) || (again && err == nil)
}

func (w *Worker) repeat(ctx context.Context, name string, work func(context.Context) error) error {
	return chore.Repeat(ctx, w.log, w.timing.Sweep, name, work)
}
