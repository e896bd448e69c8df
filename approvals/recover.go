package approvals

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// resendWindow is how long after the first attempt a tool is trusted to remember its idempotency key.
const resendWindow = time.Hour

// recover takes up a running action that no worker holds: its worker died, or its next attempt is due.
func (w *Worker) recover(ctx context.Context, id string) error {
	var next *attempt
	asked := time.Now()
	_, err := w.changeAfter(ctx, id, audit.System, prelude{locks: sharePolicy}, func(c *change) error {
		a := c.action
		if a.Status != api.StatusRunning || a.Accepted() || c.now < a.BusyUntil || (a.Lease != "" && w.recentOutage()) {
			return nil
		}
		const lost = "the worker stopped before it recorded an answer"
		halted, err := askHalt(c.tx.DB, a)()
		if err != nil {
			return err
		}
		call, ok := c.storedCall()
		switch {
		case !ok:
			return c.giveUp("its stored call was not written by Twokey")
		case call.ReadOnly:
			return c.move(api.StatusFailed, cause{code: api.CodeToolUnreachable, detail: lost})
		case !w.mayResend(c.action, call, c.now):
			return c.giveUp(lost)
		case halted.denies(a) != nil:
			return c.giveUp("an attempt gave no certain answer, and it was not sent again. " + halted.denies(a).Reason)
		}
		next = c.beginAttempt(call, rand.Text(), w.timing.Lease, asked)
		return c.record(audit.Resent, audit.Details{Attempt: next.number}, nil)
	})
	if err != nil || next == nil {
		return err
	}
	defer w.keepLease(ctx, next.hold)()
	if w.lapsed(next) {
		return nil // The next worker finds the lease lapsed, and carries on from there.
	}
	_, err = w.send(ctx, next)
	return err
}

func (w *Worker) mayResend(a *models.Action, call policy.Call, at models.Instant) bool {
	return call.Idempotent && a.Attempts <= len(w.timing.Resend) && at < a.StartedAt.Add(resendWindow)
}

// storedCall returns the call that was sent, unless Twokey did not write it.
func (c *change) storedCall() (call policy.Call, ok bool) {
	a := c.action
	ok = c.store.Keys.Sealed(keyring.Call, digest.SealedCall(a), a.CallSeal) && json.Unmarshal(a.StoredCall, &call) == nil
	return call, ok
}

// forgetCall is for a call that provably had no effect. The next attempt is a first one again.
func (c *change) forgetCall() {
	a := c.action
	a.StoredCall, a.CallSeal, a.StartedAt, a.Attempts, a.InFlightUntil = nil, "", 0, 0, 0
}
