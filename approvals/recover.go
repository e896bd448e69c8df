package approvals

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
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
	sharePolicy := prelude{locks: func(tx *models.Tx) { tx.LockShared(policyLock) }}
	_, err := w.changeAfter(ctx, id, audit.System, sharePolicy, func(c *change) error {
		a := c.action
		if a.Status != api.StatusRunning || c.now < a.BusyUntil || (a.Lease != "" && w.recentOutage()) {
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
		case !w.mayResend(c, call):
			return c.giveUp(lost)
		case halted != nil:
			return c.giveUp("an attempt gave no certain answer, and it was not sent again. " + halted.Reason)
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

func (w *Worker) mayResend(c *change, call policy.Call) bool {
	return call.Idempotent && c.action.Attempts <= len(w.timing.Resend) && c.now < c.action.StartedAt.Add(resendWindow)
}

// storedCall returns the call that was sent, unless Twokey did not write it.
func (c *change) storedCall() (call policy.Call, ok bool) {
	a := c.action
	ok = c.keys.Sealed(keyring.Call, sealedCall(a), a.CallSeal) && json.Unmarshal(a.StoredCall, &call) == nil
	return call, ok
}

// sealedCall ties the stored call to its action, its idempotency key and the time that it was first sent.
func sealedCall(a *models.Action) []byte {
	return fmt.Appendf(nil, "%s %d %d %s", a.ID, a.Revision, a.StartedAt, a.StoredCall)
}
