package approvals

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// Whatever provably sent nothing is tried again. People's work waits for as long as its run window;
// an action that no one was asked about fails quickly, since its agent can simply submit it again.

const (
	// maxBackOff is what the pause between two tries grows to.
	maxBackOff = 30 * time.Second
	// minBackOff bounds how closely tries follow each other as the deadline nears.
	minBackOff = 250 * time.Millisecond
)

// waitsOut reports whether a refusal may pass, and is no reason yet to throw away people's work. A service
// that is restarting can answer 404, or with a document on which expressions fail. A pending action outlasts
// that, since its last check is still to come. Any other is denied once the refusal has held for a few tries.
func waitsOut(a *models.Action, refusal *calls.Refusal, timing *Timing) bool {
	switch {
	case !a.Reviewed():
		return false
	case refusal.Trouble != nil:
		return true
	case refusal.Code != api.CodeTargetNotFound && refusal.Code != api.CodePolicyError:
		return false
	}
	return a.Status == api.StatusPending || a.Delay != masking.Storable(a, refusal.Reason) || a.ReadFailures <= len(timing.Reread)
}

// rereadLater is for an action that could not be evaluated for now.
func (d *decision) rereadLater(trouble error, timing *Timing) {
	a := d.Action
	var retryAfter time.Duration
	if busy, ok := errors.AsType[*executor.BusyError](trouble); ok {
		retryAfter = busy.RetryAfter
	}
	deadline := retryDeadline(a)
	switch {
	case a.Status == api.StatusPending:
		// It never fails for want of its targets, since they are read once more before it runs.
		d.deferUntil(min(d.Now.Add(cmp.Or(retryAfter, maxBackOff)), a.ReviewBy))
	case a.Lease == "" && d.Now < a.BusyUntil:
		// A repeated job came during the pause, and must not use up a try.
	case a.Reviewed() && d.Now >= deadline, !a.Reviewed() && (a.ReadFailures >= len(timing.Reread) || retryAfter > maxBackOff):
		d.move(api.StatusFailed, cause{code: api.CodeTargetUnavailable, detail: trouble.Error()})
	default:
		if _, refused := errors.AsType[*calls.Refusal](trouble); refused && a.Delay != masking.Storable(a, trouble.Error()) {
			a.ReadFailures = 0 // A new refusal gets all its tries, whatever came before it.
		}
		d.backOff(trouble.Error(), retryAfter, timing)
		d.record(audit.TargetUnread, audit.Details{Attempt: a.ReadFailures}, &audit.Payload{Text: trouble.Error()})
	}
}

// mayRunLater reports whether a first attempt was only put off, and people's approval is worth keeping for another.
func (c settle) mayRunLater(a *models.Action) bool {
	unavailableRead := c.call.ReadOnly && c.result.Status == http.StatusServiceUnavailable
	return a.Reviewed() && c.number == 1 &&
		(c.result.Outcome == executor.NotSent || c.result.Outcome == executor.Deferred || unavailableRead)
}

// backOff keeps workers off the action until its next try.
func (d *decision) backOff(cause string, retryAfter time.Duration, timing *Timing) {
	a := d.Action
	pause := maxBackOff
	if a.ReadFailures < len(timing.Reread) {
		pause = timing.Reread[a.ReadFailures]
	} else if extra := a.ReadFailures - len(timing.Reread); extra < 2 {
		pause = maxBackOff >> (2 - extra)
	}
	if deadline := retryDeadline(a); deadline != 0 {
		pause = spread(pause, retryAfter, max(deadline.Sub(d.Now), 0), d.Random)
	} else {
		pause = max(pause, retryAfter)
	}
	d.deferUntil(d.Now.Add(pause))
	a.ReadFailures++
	a.Delay = masking.Storable(a, cause)
}

// spread returns a random wait of half to one and a half pauses, and no less than retryAfter. Actions that
// a rate limit refused together would otherwise return together, and be refused again. Waits shorten as the
// time that is left does, so that trouble which ends before the deadline is outlasted.
func spread(pause, retryAfter, left time.Duration, random uint64) time.Duration {
	least := max(min(pause/2, left/4), retryAfter, minBackOff)
	if least >= left {
		return left
	}
	return least + time.Duration(random%uint64(min(pause, (left-least)/2)+1))
}

// retryDeadline is until when an action is tried, or zero if its tries are counted instead. One that is
// on its way back to review, as after an edit, has the rest of its review or a run window, whichever is longer.
func retryDeadline(a *models.Action) models.Instant {
	if a.Status == api.StatusSubmitted && a.Reviewed() {
		return max(a.ReviewBy, a.MovedAt.Add(a.Terms.RunWithin()))
	}
	return a.Deadline()
}
