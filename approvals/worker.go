package approvals

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/queue"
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
	// Slots is how many actions it works on at once. Zero is dispatch.DefaultSlots.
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
	member   *fleet.Member
	executor *executor.Executor
	timing   Timing
	log      *slog.Logger

	// lastOutage is when the database last failed the sweeper, if ever.
	lastOutage    atomic.Pointer[time.Time]
	reassessments pacer
}

// NewWorker returns a worker for the service's actions.
func NewWorker(service *Service, member *fleet.Member, tools *executor.Executor, timing Timing, log *slog.Logger) *Worker {
	return &Worker{Service: service, member: member, executor: tools, timing: timing, log: log, reassessments: newPacer()}
}

// Process takes an action as far as it can go without a person. It is safe to call
// at any time and from any number of workers: the row says what, if anything, is due.
func (w *Worker) Process(ctx context.Context, id string) error {
	if !selection.WellFormed(id) {
		return nil
	}
	for {
		action, err := models.Select[models.Action](w.store.DB.Read(ctx), "WHERE id = ?", id).First()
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

// ProcessJob is Process, but does not read an approved action first: taking its lease does that.
func (w *Worker) ProcessJob(ctx context.Context, job queue.Job) error {
	if job.Status == api.StatusApproved {
		if again, err := w.execute(ctx, job.ActionID); !goesOn(again, err) {
			return err
		}
	}
	return w.Process(ctx, job.ActionID)
}
