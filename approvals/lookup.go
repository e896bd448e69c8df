package approvals

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/policy"
)

// settledByLookup starts the detail of such an action.
const settledByLookup = "Its outcome was unknown, and a look-up settled it: "

// inquiry is one look-up of an unknown outcome, under a lease.
type inquiry struct {
	lease string
	call  policy.Call
	// quiet is true if no attempt could still be under way when it began. Only then can it prove a failure.
	quiet bool
}

// lookUp asks the tool's own records what came of an unknown action, if a look-up is due.
func (w *Worker) lookUp(ctx context.Context, id string) error {
	var asked *inquiry
	action, err := w.change(ctx, id, audit.System, func(c *change) error {
		a := c.action
		if a.Status != api.StatusUnknown || a.DueAt == 0 || c.now < a.BusyUntil {
			return nil
		}
		call, ok := c.storedCall()
		if !ok || !call.CanLookUp() {
			c.rest(0)
			return nil
		}
		asked = &inquiry{lease: rand.Text(), call: call, quiet: c.now >= a.InFlightUntil}
		c.lease(asked.lease, w.timing.Lease)
		return nil
	})
	if err != nil || asked == nil {
		return err
	}
	defer w.keepLease(ctx, hold{actionID: id, lease: action.Lease})()

	// If the worker stops here the lease lapses, and another looks again.
	result := w.executor.LookUp(ctx, asked.call, idempotencyKey(id, action.Revision))
	_, err = w.change(ctx, id, audit.System, func(c *change) error {
		if c.action.Lease != asked.lease {
			return c.noteOvertaken(result)
		}
		return w.settleByLookup(c, asked, result)
	})
	return err
}

// noteOvertaken is for a look-up that a person, a late answer or another worker got ahead of.
// It matters only if it found a success where they said failure, since the agent may have tried again.
func (c *change) noteOvertaken(result executor.Result) error {
	a := c.action
	if result.Outcome != executor.Succeeded || a.Status != api.StatusFailed {
		return nil
	}
	a.LateAnswer, a.Attention = "A look-up reported late: "+sentence(result.Cause), true
	return c.record(audit.LookedUp, audit.Details{ToolStatus: result.Status}, &audit.Payload{Text: result.Cause})
}

func (w *Worker) settleByLookup(c *change, asked *inquiry, result executor.Result) error {
	a := c.action
	if result.Outcome == executor.Refused && !asked.quiet {
		result.Outcome = executor.Uncertain
		result.Cause += ", but an attempt could still be under way"
	}
	a.ReadFailures++
	details := audit.Details{Attempt: a.ReadFailures, ToolStatus: result.Status}
	if result.Outcome == executor.Uncertain {
		if a.ReadFailures <= len(w.timing.LookUp) {
			c.rest(c.now.Add(w.timing.LookUp[a.ReadFailures-1]))
		} else {
			c.rest(0)
			result.Cause += "; this was the last look-up"
		}
		return c.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause})
	}

	to, code := api.StatusFailed, api.CodeReconciled
	if result.Outcome == executor.Succeeded {
		to, code = api.StatusSucceeded, cmp.Or(result.Code, code)
	}
	c.keepAnswer(&attempt{call: asked.call}, result)
	err := c.move(to, cause{
		code: code, detail: settledByLookup + result.Cause,
		details: details, payload: payloadOf(result),
	})
	// No person has seen to it, and people are told of what they approved and then did not happen.
	a.Attention = to == api.StatusFailed && a.DecidedAt != 0
	return err
}
