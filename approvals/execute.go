package approvals

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// attempt is one committed permission to send a call.
type attempt struct {
	hold
	revision, number int
	call             policy.Call
	key              string
	// facts are those of the last check. Only a first attempt has them.
	facts policy.Facts
	// asked is a monotonic reading from before the lease was last extended, so the lease outlasts asked + Timing.Lease.
	asked time.Time
	// earlierInFlight is until when the attempts before this one could be under way.
	earlierInFlight models.Instant
}

// execute revalidates an approved action and, if all still holds, runs it.
// It reports whether the action needs more work at once.
func (w *Worker) execute(ctx context.Context, id string) (again bool, err error) {
	leased, err := w.takeLease(ctx, id)
	if leased == nil {
		return false, err
	}
	held := hold{actionID: id, lease: leased.Lease}
	defer w.keepLease(ctx, held)()
	first, err := w.revalidate(ctx, leased)
	return w.carryOut(ctx, held, first, err)
}

// carryOut acts on what came of the last check: it sends the first attempt if that was committed, and is still in time.
func (w *Worker) carryOut(ctx context.Context, held hold, first *attempt, err error) (again bool, _ error) {
	switch {
	case err != nil:
		// This also undoes a commit of `running` whose acknowledgement was lost.
		return false, errors.Join(err, w.giveBack(ctx, held))
	case first == nil:
		return false, nil
	case w.lapsed(first):
		return false, w.giveBack(ctx, held)
	}
	return w.send(ctx, first)
}

// revalidate reads the targets afresh, checks everything in one transaction, and commits `running`.
// It returns nil if the action is not to run now.
func (w *Worker) revalidate(ctx context.Context, leased *models.Action) (first *attempt, err error) {
	f, err := w.examine(ctx, leased)
	if err != nil {
		return nil, err
	}
	asked := time.Now()
	_, err = w.conclude(ctx, f, func(c *change) (err error) {
		if !slices.Equal(c.action.Terms.Claims, leased.Terms.Claims) {
			return c.requeue()
		}
		first, err = c.start(f.assessment.Facts, leased.Lease, w.timing.Lease, asked)
		return err
	})
	return first, err
}

// start stores the call of an approved action that has passed its last check, and makes it `running`.
func (c *change) start(facts policy.Facts, token string, lease time.Duration, asked time.Time) (*attempt, error) {
	a := c.action
	a.StoredCall, a.StartedAt, a.Attempts = canon.Marshal(facts.Call), c.now, 0
	if a.CallKey != "" {
		a.CallKey = digest.CallKey(a) // The arguments and the revision may have changed since it was submitted.
	}
	a.CallSeal = c.store.Keys.Seal(keyring.Call, digest.SealedCall(a))
	why := cause{
		details: audit.Details{ActionDigest: a.ActionDigest, IdempotencyKey: a.IdempotencyKey(), Votes: lists.Map(c.seated, countedVote)},
		payload: audit.Payload{Facts: &facts},
	}
	if err := c.move(api.StatusRunning, why); err != nil {
		return nil, err
	}
	first := c.beginAttempt(facts.Call, token, lease, asked)
	first.facts = facts
	return first, nil
}

// requeue is for an action whose targets are no longer the ones that it holds.
func (c *change) requeue() error {
	// Joining comes second and takes no lock, so the order of locks is kept.
	if err := c.leaveQueues(false); err != nil {
		return err
	}
	c.rest(0)
	c.handOver()
	c.joinQueues()
	return c.record(audit.Requeued, audit.Details{Amount: c.action.Amount(), TargetDigest: c.action.TargetDigest}, nil)
}

func (c *change) beginAttempt(call policy.Call, token string, lease time.Duration, asked time.Time) *attempt {
	a := c.action
	a.Attempts++
	a.Delay = ""
	next := &attempt{
		hold: hold{actionID: a.ID, lease: token}, revision: a.Revision, number: a.Attempts,
		call: call, key: a.IdempotencyKey(), asked: asked, earlierInFlight: a.InFlightUntil,
	}
	c.lease(token, lease)
	a.InFlightUntil = c.now.Add(lease + call.Timeout())
	return next
}

// lapsed is the last check before a call: a worker that has stalled may have lost the action to another.
func (w *Worker) lapsed(next *attempt) bool { return time.Since(next.asked) >= w.timing.Lease }

// send calls the tool, outside any transaction, and records the result. Stopping interrupts neither.
func (w *Worker) send(ctx context.Context, next *attempt) (again bool, err error) {
	// The deadline keeps InFlightUntil true even for a process that freezes on the next line.
	bounded, cancel := context.WithDeadline(context.WithoutCancel(ctx), next.asked.Add(w.timing.Lease+next.call.Timeout()))
	defer cancel()
	result := w.executor.Run(bounded, next.call, next.key)
	if result.Outcome == executor.TargetChanged && next.number == 1 && w.readsUnchanged(ctx, next) {
		// Another round of approvals would meet the same refusal.
		result.Outcome = executor.Refused
		result.Cause += ", although the target reads unchanged; check the tool's if_match, and any proxy before it"
	}
	action, err := w.recordResult(ctx, next, result)
	return err == nil && action.Status == api.StatusSubmitted, err
}

// readsUnchanged reports whether the targets of an HTTP call, and any ETag that it named, are as at its last check.
func (w *Worker) readsUnchanged(ctx context.Context, refused *attempt) bool {
	if refused.call.HTTP.Method == "" {
		return false
	}
	action, _ := models.Select[models.Action](w.store.DB.Read(ctx), "WHERE id = ?", refused.actionID).First()
	if action == nil {
		return false
	}
	f, err := w.examine(ctx, action)
	return err == nil && f.assessment != nil && f.assessment.Facts.Call.IfMatch == refused.call.IfMatch &&
		sameDocuments(refused.facts, f.assessment.Facts)
}
