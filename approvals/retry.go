package approvals

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Whatever provably sent nothing is tried again. People's work waits for as long as its run window;
// an action that no one was asked about fails quickly, since its agent can simply submit it again.

const (
	// maxBackOff is what the pause between two tries grows to.
	maxBackOff = 30 * time.Second
	// minBackOff bounds how closely tries follow each other as the deadline nears.
	minBackOff = 250 * time.Millisecond
)

// rereadLater is for an action that could not be assessed for now.
func (w *Worker) rereadLater(c *change, trouble error) error {
	a := c.action
	var retryAfter time.Duration
	if busy, ok := errors.AsType[*executor.BusyError](trouble); ok {
		retryAfter = busy.RetryAfter
	}
	deadline := retryDeadline(a)
	switch {
	case a.Status == api.StatusPending:
		// It never fails for want of its targets, since they are read once more before it runs.
		c.rest(min(c.now.Add(cmp.Or(retryAfter, maxBackOff)), a.ReviewBy))
		return nil
	case a.Lease == "" && c.now < a.BusyUntil:
		return nil // A repeated job came during the pause, and must not use up a try.
	case a.Reviewed() && c.now >= deadline, !a.Reviewed() && (a.ReadFailures >= len(w.timing.Reread) || retryAfter > maxBackOff):
		return c.move(api.StatusFailed, cause{code: api.CodeTargetUnavailable, detail: trouble.Error()})
	}
	if _, refused := errors.AsType[*policy.Refusal](trouble); refused && a.Delay != masking.Storable(a, trouble.Error()) {
		a.ReadFailures = 0 // A new refusal gets all its tries, whatever came before it.
	}
	w.backOff(c, trouble.Error(), retryAfter)
	return c.record(audit.TargetUnread, audit.Details{Attempt: a.ReadFailures}, &audit.Payload{Text: trouble.Error()})
}

// mayRunLater reports whether a first attempt was only put off, and people's approval is worth keeping for another.
func mayRunLater(a *models.Action, done *attempt, result executor.Result) bool {
	unavailableRead := done.call.ReadOnly && result.Status == http.StatusServiceUnavailable
	return a.Reviewed() && done.number == 1 &&
		(result.Outcome == executor.NotSent || result.Outcome == executor.Deferred || unavailableRead)
}

// runLater takes a running action back to approved, so that the next try makes the whole last check again.
func (w *Worker) runLater(c *change, result executor.Result, why cause) error {
	c.forgetCall()
	if err := c.move(api.StatusApproved, why); err != nil {
		return err
	}
	w.backOff(c, result.Cause, result.RetryAfter)
	return nil
}

// backOff keeps workers off the action until its next try.
func (w *Worker) backOff(c *change, cause string, retryAfter time.Duration) {
	a := c.action
	pause := maxBackOff
	if a.ReadFailures < len(w.timing.Reread) {
		pause = w.timing.Reread[a.ReadFailures]
	} else if extra := a.ReadFailures - len(w.timing.Reread); extra < 2 {
		pause = maxBackOff >> (2 - extra)
	}
	if deadline := retryDeadline(a); deadline != 0 {
		pause = spread(pause, retryAfter, max(deadline.Sub(c.now), 0))
	} else {
		pause = max(pause, retryAfter)
	}
	c.rest(c.now.Add(pause))
	a.ReadFailures++
	a.Delay = masking.Storable(a, cause)
}

// spread returns a random wait of half to one and a half pauses, and no less than retryAfter. Actions that
// a rate limit refused together would otherwise return together, and be refused again. Waits shorten as the
// time that is left does, so that trouble which ends before the deadline is outlasted.
func spread(pause, retryAfter, left time.Duration) time.Duration {
	least := max(min(pause/2, left/4), retryAfter, minBackOff)
	if least >= left {
		return left
	}
	return least + rand.N(min(pause, (left-least)/2)+1)
}

// retryDeadline is until when an action is tried, or zero if its tries are counted instead. One that is
// on its way back to review, as after an edit, has the rest of its review or a run window, whichever is longer.
func retryDeadline(a *models.Action) models.Instant {
	if a.Status == api.StatusSubmitted && a.Reviewed() {
		return max(a.ReviewBy, a.MovedAt.Add(a.Terms.RunWithin()))
	}
	return a.Deadline()
}
