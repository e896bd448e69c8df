package approvals

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

const (
	// releaseTimeout bounds a courtesy. If it fails, the lease lapses by itself.
	releaseTimeout = 2 * time.Second
	recordRetry    = 250 * time.Millisecond
	// recordGrace is how long a stopping worker waits for the database before it lets an answer go.
	recordGrace = time.Minute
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

// Worker takes the steps that need no person. Any number may run against one database.
type Worker struct {
	store    *store.Store
	member   *fleet.Member
	executor *executor.Executor
	timing   Timing
	log      *slog.Logger

	// lastOutage is when the database last failed the sweeper, if ever.
	lastOutage    atomic.Pointer[time.Time]
	reassessments pacer
	// processRequest is set by HandleRequests.
	processRequest func(ctx context.Context, id string) error
}

// NewWorker returns a worker for the store's actions.
func NewWorker(stored *store.Store, member *fleet.Member, tools *executor.Executor, timing Timing, log *slog.Logger) *Worker {
	return &Worker{store: stored, member: member, executor: tools, timing: timing, log: log, reassessments: newPacer()}
}

// Process takes an action as far as it can go without a person. It is safe to call
// at any time and from any number of workers: the row says what, if anything, is due.
func (w *Worker) Process(ctx context.Context, id string) error {
	for {
		read, err := w.store.Read(ctx, id)
		if read.Policy != nil {
			w.executor.KeepServices(read.Policy.Version, read.Policy.Services)
		}
		var again bool
		switch a := read.Action; {
		case a == nil, a.AwaitsStart():
		case a.IsRequest():
			return w.processRequest(ctx, id)
		case a.Status == api.StatusSubmitted, a.Status == api.StatusPending && a.DueAt != 0:
			again, err = w.check(ctx, read, rand.Text())
		case readyForLastCheck(a) && (a.Terms.ByAgent || (!read.SomePause && time.Now().Before(a.RunBy.Time()))):
			again, err = w.check(ctx, read, rand.Text()) // The last two only spare a target's read. The check decides.
		case a.Status == api.StatusApproved:
			again, err = w.waitInLine(ctx, read)
		case awaitsLookUp(a):
			err = w.lookUp(ctx, a)
		case a.Status == api.StatusRunning:
			err = w.resend(ctx, a)
		}
		if !errors.Is(err, errPolicyReplaced) && (!again || err != nil) {
			return err
		}
	}
}

// apply runs one of a worker's commands as part of its agent's work.
func (w *Worker) apply(ctx context.Context, a *models.Action, command Command) (store.Result, error) {
	request := requestFor(a.ID, command)
	request.Tenant, request.Bytes = a.Agent, sizeOf(a)
	return w.store.Apply(ctx, request)
}

// waitInLine is for an approved action that does not hold its targets yet. It goes on to the last check once it does.
func (w *Worker) waitInLine(ctx context.Context, read store.Reading) (again bool, err error) {
	lease := rand.Text()
	result, err := w.apply(ctx, read.Action, takeLease{lease: lease, length: w.timing.Lease})
	if err != nil || result.After.Lease != lease {
		return false, err
	}
	read.Action = result.After
	return w.check(ctx, read, lease)
}

// check evaluates an action and commits the verdict. If that starts the call, it sends it.
// It reports whether the action needs more work at once.
func (w *Worker) check(ctx context.Context, read store.Reading, lease string) (again bool, err error) {
	a := read.Action
	defer w.keepLease(ctx, a.ID, cmp.Or(a.Lease, lease), lease)()
	command := check{lease: lease, timing: &w.timing}
	if err = read.PolicyErr; err == nil {
		// Any wait for a service comes before the targets are read, and the lease is renewed meanwhile.
		var needs []calls.Need
		if a.Status != api.StatusPending {
			needs = read.Policy.Needs(digest.Proposal(a), a.Status == api.StatusApproved)
		}
		var endTurn func()
		ctx, endTurn = w.member.AwaitTurn(ctx, a, needs)
		defer endTurn()
		command.evaluation, err = w.evaluate(ctx, a, read.Policy)
	}
	var result store.Result
	asked := time.Now()
	if err == nil {
		result, err = w.store.Apply(ctx, command.request())
	}
	switch {
	case err != nil:
		// This also undoes a commit of `running` whose acknowledgement was lost.
		return false, errors.Join(err, w.release(ctx, a, lease))
	case result.After.Status != api.StatusRunning || result.After.Lease != lease:
		return a.Status != api.StatusApproved && result.After.Status == api.StatusApproved && !result.After.AwaitsStart(), nil
	case w.lapsed(asked):
		return false, w.release(ctx, a, lease)
	}
	return w.send(ctx, result, command.assessment.Facts, asked)
}

// lapsed is the last test before a call: a worker that has stalled may have lost the action to another.
// asked is a monotonic reading from before the lease was taken, so the lease outlasts asked + Timing.Lease.
func (w *Worker) lapsed(asked time.Time) bool { return time.Since(asked) >= w.timing.Lease }

// send calls the tool, outside any transaction, and records the result. Stopping interrupts neither.
// The facts are those of the last check. An attempt after the first has only their call.
func (w *Worker) send(ctx context.Context, started store.Result, facts calls.Facts, asked time.Time) (again bool, err error) {
	a := started.After
	command := settle{timing: &w.timing, attempt: attempt{
		lease: a.Lease, revision: a.Revision, number: a.Attempts, call: facts.Call, earlierInFlight: started.Before.InFlightUntil,
	}}
	if facts.Call.HTTP.NamesApprovers() {
		stored, _ := a.Call() // The decision has added them.
		facts.Call.ApprovedBy = stored.ApprovedBy
	}
	// The deadline keeps InFlightUntil true even for a process that freezes on the next line.
	bounded, cancel := context.WithDeadline(context.WithoutCancel(ctx), asked.Add(w.timing.Lease+facts.Call.Timeout()))
	defer cancel()
	command.result = w.executor.Run(bounded, facts.Call, a.IdempotencyKey())
	if command.result.Outcome == executor.TargetChanged && a.Attempts == 1 && w.readsUnchanged(ctx, a.ID, facts) {
		// Another round of approvals would meet the same refusal.
		command.result.Outcome = executor.Refused
		command.result.Cause += ", although the target reads unchanged; check the tool's if_match, and any proxy before it"
	}
	result, err := w.record(ctx, a, command)
	return err == nil && result.After.Status == api.StatusSubmitted, err
}

// readsUnchanged reports whether the targets of an HTTP call, and any ETag that it named, are as at its last check.
func (w *Worker) readsUnchanged(ctx context.Context, id string, checked calls.Facts) bool {
	read, _ := w.store.Read(ctx, id)
	if checked.Call.HTTP.Method == "" || read.Action == nil || read.PolicyErr != nil {
		return false
	}
	e, err := w.evaluate(ctx, read.Action, read.Policy)
	return err == nil && e.assessment != nil && e.assessment.Facts.Call.IfMatch == checked.Call.IfMatch && sameDocuments(checked, e.assessment.Facts)
}

// record stores what came of an attempt. A database outage only delays it.
func (w *Worker) record(ctx context.Context, a *models.Action, command settle) (store.Result, error) {
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		periodic.Sleep(patient, recordGrace)
		giveUp()
	})()
	request := requestFor(a.ID, command)
	request.Tenant, request.Bytes = a.Agent, sizeOf(a)+len(command.result.Output)
	for warned := false; ; warned = true {
		result, err := w.store.Apply(patient, request)
		if err == nil {
			return result, nil
		}
		if !warned {
			w.log.Warn("cannot record a result yet; still trying", "action", a.ID, "result", command.result.Cause, "error", err)
		}
		if !periodic.Sleep(patient, recordRetry) {
			w.log.Error("a result was never recorded", "action", a.ID, "result", command.result.Cause)
			return result, err
		}
	}
}

func (w *Worker) resend(ctx context.Context, a *models.Action) error {
	if call, ok := storedCall(a, w.store.Keys); ok && call.Idempotent && call.HTTP.Service != nil {
		var endTurn func()
		ctx, endTurn = w.member.AwaitTurn(ctx, a, []calls.Need{{Service: call.HTTP.Service, Call: 1}})
		defer endTurn()
	}
	lastOutage := w.lastOutage.Load()
	command := resend{lease: rand.Text(), timing: &w.timing, afterOutage: lastOutage != nil && time.Since(*lastOutage) < w.timing.Lease/2}
	asked := time.Now()
	result, err := w.apply(ctx, a, command)
	// If the lease has lapsed, the next worker finds it so, and carries on from there.
	if err != nil || result.After.Lease != command.lease || w.lapsed(asked) {
		return err
	}
	defer w.keepLease(ctx, a.ID, command.lease)()
	call, _ := storedCall(result.After, w.store.Keys) // The decision has checked it.
	_, err = w.send(ctx, result, calls.Facts{Call: call}, asked)
	return err
}

// lookUp makes the action's next look-up, if that is due. If the worker stops meanwhile, the lease lapses and another looks again.
func (w *Worker) lookUp(ctx context.Context, a *models.Action) error {
	lease := rand.Text()
	leased, err := w.apply(ctx, a, beginLookUp{lease: lease, length: w.timing.Lease})
	if err != nil || leased.After.Lease != lease {
		return err
	}
	defer w.keepLease(ctx, a.ID, lease)()
	a = leased.After
	command := endLookUp{lease: lease, timing: &w.timing, quiet: a.BusyUntil.Add(-w.timing.Lease) >= a.InFlightUntil}
	command.call, _ = storedCall(a, w.store.Keys) // The decision has checked it.
	command.result = w.executor.LookUp(ctx, command.call, a.IdempotencyKey())
	_, err = w.apply(ctx, a, command)
	return err
}

// keepLease renews whichever of the leases the action has, until stop is called. It outlives ctx, as a call under way does.
func (w *Worker) keepLease(ctx context.Context, id string, leases ...string) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Add(1)
	// The first comes before the job is delivered again.
	first := time.AfterFunc(min(w.timing.Lease, store.RedeliverAfter)/3, func() {
		defer renewer.Done()
		for due := true; due; due = periodic.Sleep(ctx, w.timing.Lease/3) {
			if err := w.store.RenewLease(ctx, id, leases, w.timing.Lease); err != nil && ctx.Err() == nil {
				w.log.Warn("cannot renew a lease", "action", id, "error", err)
			}
		}
	})
	return func() {
		cancel()
		if !first.Stop() {
			renewer.Wait()
		}
	}
}

func (w *Worker) release(ctx context.Context, a *models.Action, lease string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, err := w.apply(ctx, a, releaseLease{lease: lease, found: a.Lease})
	return err
}

// Sweep expires what is late, and escalates what is due to.
func (w *Worker) Sweep(ctx context.Context) error {
	late, err := w.store.Late(ctx)
	failures := make([]error, len(late))
	var sweepers sync.WaitGroup
	for i, row := range late {
		sweepers.Go(func() { _, failures[i] = w.store.Apply(ctx, requestFor(row.ID, expire{})) })
	}
	sweepers.Wait()
	err = cmp.Or(err, cmp.Or(failures...))
	if models.Unavailable(err) {
		w.lastOutage.Store(new(time.Now()))
	}
	return err
}
