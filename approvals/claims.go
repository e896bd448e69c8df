package approvals

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Claims make writes to one target run one at a time, in the order of approval. Every action has the same
// turn in all of its queues, so no two can wait for each other. A lease keeps other workers off an action.

// blockedRecheck covers a lost wake-up: normally the blocker enqueues the next in line as it leaves.
const blockedRecheck = 5 * time.Second

// approve also takes the action's targets if they are free, which spares a worker that step. The lease is then no worker's.
// It only shows that the targets have been held without a break, from before they were read until the last check.
func (d *decision) approve() {
	a := d.Action
	d.move(api.StatusApproved, cause{})
	a.DueAt = d.Now.Add(store.RedeliverAfter)
	if !a.Terms.ByAgent && slices.Equal(d.Loaded.Queues, a.Terms.Claims) && d.pause() == nil && d.holdClaims() == "" {
		a.Lease = strconv.FormatUint(d.Random, 36)
	}
}

// readyForLastCheck reports whether the action took its targets as it was approved.
func readyForLastCheck(a *models.Action) bool {
	return a.Status == api.StatusApproved && a.Lease != "" && a.BusyUntil == 0
}

// keepQueues joins or leaves the target queues, as the action's new status asks.
func (d *decision) keepQueues(from api.Status) {
	a, to := d.Action, d.Action.Status
	switch had, has := slices.Contains(claiming, from), slices.Contains(claiming, to); {
	case has && !had:
		a.ApprovedAt, a.RunBy = d.Now, d.Now.Add(a.Terms.RunWithin())
		d.joinQueues()
	case had && !has:
		// If it turned out to have succeeded, each waiter may be the agent's retry of it.
		d.Claims, d.MarkWaiters = nil, from == api.StatusUnknown && to == api.StatusSucceeded
	}
}

func (d *decision) joinQueues() {
	d.Claims = lists.Map(d.Action.Terms.Claims, func(target string) models.Claim {
		return models.Claim{ActionID: d.Action.ID, Target: target, Turn: d.Action.ApprovedAt}
	})
}

// requeue is for an action whose targets are no longer the ones that it holds.
func (d *decision) requeue() {
	d.joinQueues()
	d.deferUntil(0)
	d.enqueue()
	d.record(audit.Requeued, audit.Details{Amount: d.Action.Amount(), TargetDigest: d.Action.TargetDigest}, nil)
}

// holdClaims takes all of the action's targets, or none, in which case it names an action that is ahead.
func (d *decision) holdClaims() (blocker string) {
	var holder, earlier string
	for _, claim := range d.Claims {
		queue, loaded := d.Queues[claim.Target]
		d.require(loaded, "the queue of a target was not loaded")
		// It already holds them if a worker died, or is retrying a read. An earlier approval that committed late waits for the holder.
		if claim.Held {
			return ""
		}
		holder = cmp.Or(holder, queue.Holder)
		if queue.First != d.Action.ID {
			earlier = cmp.Or(earlier, queue.First)
		}
	}
	blocker = cmp.Or(holder, earlier)
	d.setHeld(blocker == "")
	return blocker
}

func (d *decision) setHeld(held bool) {
	for i := range d.Claims {
		d.Claims[i].Held = held
	}
}

// lease gives the action to a worker for the given time.
func (d *decision) lease(token string, length time.Duration) {
	d.deferUntil(d.Now.Add(length))
	d.Action.Lease = token
}

// takeLease gives an approved action to a worker, with its targets held, if it is its turn. Waiting occupies no worker.
type takeLease struct {
	bySystem
	lease  string
	length time.Duration
}

func (takeLease) needs(state store.State, _ models.Instant) store.Needs {
	return store.Needs{Queues: lists.Map(state.Claims, func(claim models.Claim) string { return claim.Target })}
}

func (c takeLease) decide(d *decision) error {
	a := d.Action
	d.expireIfLate()
	if a.Status != api.StatusApproved || a.Held() || d.Now < a.BusyUntil {
		return nil
	}
	if pause := d.pause(); pause != nil {
		d.holdFor(pause)
		return nil
	}
	if a.Terms.ByAgent {
		d.deferUntil(0) // If a worker died in its last check, the agent must ask again.
		return nil
	}
	a.BlockedBy = d.holdClaims()
	if a.BlockedBy == "" {
		d.lease(c.lease, c.length)
	} else {
		a.DueAt = d.Now.Add(blockedRecheck)
	}
	return nil
}

// releaseLease ends a lease under which nothing was sent, so that the action need not wait for it to lapse.
type releaseLease struct {
	bySystem
	// found is the lease that the action had when it was read. Only the worker's own can have started a call.
	lease, found string
}

func (c releaseLease) decide(d *decision) error {
	a := d.Action
	if a.Lease == "" || (a.Lease != c.lease && (a.Lease != c.found || a.Status != api.StatusApproved)) {
		return nil
	}
	if a.Status == api.StatusRunning {
		d.forgetCall()
		d.move(api.StatusApproved, cause{detail: "The worker stopped before it sent anything."})
	}
	d.deferUntil(0)
	a.DueAt = d.Now.Add(store.RedeliverAfter)
	return nil
}

// holdFor stops an approved action's clock until the pause is lifted. It keeps its place
// in its targets' queues, but lets those pass that no pause covers.
func (d *decision) holdFor(pause *models.Pause) {
	a := d.Action
	d.deferUntil(0)
	if a.Held() {
		return
	}
	d.setHeld(false)
	a.RunBy, a.BlockedBy, a.Delay = 0, "", store.PauseRefusal(pause).Reason
	d.record(audit.Held, audit.Details{Subject: words.PauseSubject(pause.Scope, pause.Name)}, nil)
}

// ReleaseHeld starts the run windows of approved actions afresh, in the transaction that has lifted their pause.
func (s *Service) ReleaseHeld(tx *models.Tx, by auth.Caller, lifted *models.Pause, ids []string) (committed func(), err error) {
	_, committed, err = s.applyIn(tx, ids, release{byActor(by.Actor()), lifted.PausedAt})
	return committed, err
}

type release struct {
	byActor
	pausedAt models.Instant
}

func (c release) decide(d *decision) error {
	a, other := d.Action, d.pause()
	switch {
	case a.Status != api.StatusApproved, !a.Held() && a.RunBy <= c.pausedAt:
		return nil // Its time was up before the pause.
	case a.Held() && other != nil:
		a.Delay = store.PauseRefusal(other).Reason
		return nil
	case a.Held():
		a.Delay = ""
		d.deferUntil(d.Now) // Its wait for a worker starts now.
		d.enqueue()
	}
	a.RunBy = d.Now.Add(a.Terms.RunWithin())
	d.record(audit.Released, audit.Details{Deadline: a.RunBy.Time()}, nil)
	return nil
}
