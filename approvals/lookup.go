package approvals

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	day = 24 * time.Hour
	// refundWatch is how long after it was made Stripe can report a refund as failed.
	refundWatch = 30 * day
	// maxRefundLookUps bounds the looks in a row that find no end, so that a refund which Stripe never lists is let go.
	maxRefundLookUps = 60
	// settledRefundPause is the pause between two looks at a refund that Stripe says has succeeded.
	settledRefundPause = 7 * day
)

// inquiry is one look-up, under a lease.
type inquiry struct {
	lease string
	call  policy.Call
	// quiet is true if no attempt could still be under way when it began. Only then can it prove a failure.
	quiet bool
}

// awaitsLookUp reports whether the action has a look-up to come.
func awaitsLookUp(a *models.Action) bool {
	return a.DueAt != 0 && (a.Status == api.StatusUnknown || a.Status == api.StatusSucceeded || a.Accepted())
}

// accept keeps the action running, with its targets, until a look-up finds how the call ended.
func (c *change) accept(result executor.Result, why cause) error {
	a := c.action
	a.Code, a.ReadFailures = api.CodeAccepted, 0
	if result.RetryAfter > 0 {
		c.rest(c.now.Add(min(result.RetryAfter, day)))
	} else {
		c.rest(0)
		c.handOver()
	}
	why.details.Code, why.payload.Text = string(a.Code), why.detail
	return c.record(audit.Accepted, why.details, &why.payload)
}

// succeed ends the action, and has a Stripe refund watched from then on.
func (w *Worker) succeed(c *change, call policy.Call, why cause) error {
	if err := c.move(api.StatusSucceeded, why); err != nil || call.Stripe == nil {
		return err
	}
	w.watchRefund(c, executor.Result{Outcome: executor.Succeeded})
	return nil
}

// watchRefund sets the next look at a refund. A pending one is on the look-up schedule and then daily,
// and so is one whose last look failed. The watch ends with Stripe's first answer after refundWatch.
func (w *Worker) watchRefund(c *change, last executor.Result) {
	a, pause := c.action, day
	left := a.FinishedAt.Add(refundWatch).Sub(c.now)
	switch {
	case left <= 0 && (last.Outcome != executor.Uncertain || a.ReadFailures >= maxRefundLookUps):
		c.rest(0)
		return
	case a.Code != api.CodeRefundPending && a.ReadFailures == 0:
		pause = min(settledRefundPause, left)
	case a.ReadFailures < len(w.timing.LookUp):
		pause = w.timing.LookUp[a.ReadFailures]
	}
	c.rest(c.now.Add(max(pause, min(last.RetryAfter, day))))
}

// lookUp makes the action's next look-up, if that is due.
func (w *Worker) lookUp(ctx context.Context, id string) error {
	var asked *inquiry
	action, err := w.change(ctx, id, audit.System, func(c *change) error {
		a := c.action
		if !awaitsLookUp(a) || c.now < a.BusyUntil {
			return nil
		}
		call, ok := c.storedCall()
		if !ok && a.Accepted() {
			return c.giveUp("its stored call was not written by Twokey")
		}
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
	result := w.executor.LookUp(ctx, asked.call, action.IdempotencyKey())
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err = w.change(ctx, id, audit.System, func(c *change) error {
		switch {
		case c.action.Lease != asked.lease:
			return c.noteOvertaken(result)
		case c.action.Status == api.StatusSucceeded:
			return w.settleRefund(c, asked, result)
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
	a.LateAnswer, a.Attention = masking.Storable(a, "A look-up reported late: "+words.Sentence(result.Cause)), true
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
		return w.lookAgain(c, details, result)
	}
	accepted := a.Accepted()
	why := cause{code: api.CodeReconciled, detail: words.SettledByLookup + result.Cause, details: details}
	if accepted {
		why.detail = words.FollowedToEnd + result.Cause
	}
	if accepted && result.Outcome == executor.Succeeded && len(result.Output) == 0 {
		result.Output, result.Truncated = a.Output, a.OutputTruncated // The acceptance is the only answer there is.
	}
	why.payload = payloadOf(result)
	c.keepAnswer(asked.call, result)
	if result.Outcome == executor.Succeeded {
		why.code = cmp.Or(result.Code, why.code)
		return w.succeed(c, asked.call, why)
	}
	err := c.move(api.StatusFailed, why)
	// No person has seen to it, and people are told of what they approved and then did not happen.
	a.Attention = a.DecidedAt != 0
	return err
}

// lookAgain is for a look-up that settled nothing. After the last, the outcome is unknown, for a person to resolve.
func (w *Worker) lookAgain(c *change, details audit.Details, result executor.Result) error {
	a := c.action
	last := a.ReadFailures > len(w.timing.LookUp)
	if last {
		c.rest(0)
		result.Cause += "; this was the last look-up"
	} else {
		c.rest(c.now.Add(max(w.timing.LookUp[a.ReadFailures-1], min(result.RetryAfter, day))))
	}
	if err := c.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause}); err != nil || !last || !a.Accepted() {
		return err
	}
	return c.leaveToPerson("the tool accepted the call, and no look-up found how it ended")
}

// settleRefund takes in what Stripe now says of a refund that it had made.
func (w *Worker) settleRefund(c *change, asked *inquiry, result executor.Result) error {
	a := c.action
	details := audit.Details{Attempt: a.ReadFailures + 1, ToolStatus: result.Status}
	if result.Outcome == executor.Refused {
		c.keepAnswer(asked.call, result)
		c.showToReviewers()
		return c.move(api.StatusFailed, cause{
			code: api.CodeReconciled, detail: words.FailedLater + result.Cause, details: details, payload: payloadOf(result),
		})
	}
	wasPending, paid := a.Code == api.CodeRefundPending, result.Outcome == executor.Succeeded && result.Code == ""
	a.ReadFailures++
	if paid {
		a.ReadFailures = 0
	}
	if paid && wasPending {
		a.Code, a.Detail = api.Code(api.StatusSucceeded), masking.Storable(a, result.Cause)
		c.keepAnswer(asked.call, result)
	}
	w.watchRefund(c, result)
	switch {
	case !wasPending:
		return nil
	case paid:
		details.Code = string(a.Code)
		return c.record(audit.Confirmed, details, new(payloadOf(result)))
	case a.DueAt == 0:
		// No one will look again, and the customer may never be paid.
		a.Attention = true
		c.showToReviewers()
		result.Cause += "; this was the last look-up"
	}
	details.Code = string(a.Code)
	return c.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause})
}
