package approvals

import (
	"cmp"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// A look-up asks the tool's own records what came of a call. It settles an unknown outcome,
// follows a call that the tool has only accepted, and watches a Stripe refund, which can fail after it was made.

const (
	day = 24 * time.Hour
	// refundWatch is how long after it was made Stripe can report a refund as failed.
	refundWatch = 30 * day
	// maxRefundLookUps bounds the looks in a row that find no end, so that a refund which Stripe never lists is let go.
	maxRefundLookUps = 60
	// settledRefundPause is the pause between two looks at a refund that Stripe says has succeeded.
	settledRefundPause = 7 * day

	lastLookUp = "; this was the last look-up"
)

// awaitsLookUp reports whether the action has a look-up to come.
func awaitsLookUp(a *models.Action) bool {
	return a.DueAt != 0 && (a.Status == api.StatusUnknown || a.Status == api.StatusSucceeded || a.Accepted())
}

// accept keeps the action running, with its targets, until a look-up finds how the call ended.
func (d *decision) accept(result executor.Result, why cause) {
	a := d.Action
	a.Code, a.ReadFailures = api.CodeAccepted, 0
	if result.RetryAfter > 0 {
		d.deferUntil(d.Now.Add(min(result.RetryAfter, day)))
	} else {
		d.deferUntil(0)
		d.enqueue()
	}
	why.details.Code = string(a.Code)
	d.record(audit.Accepted, why.details, &why.payload)
}

// succeed ends the action, and has a Stripe refund watched from then on.
func (d *decision) succeed(call calls.Call, why cause, timing *Timing) {
	d.move(api.StatusSucceeded, why)
	if call.Stripe != nil {
		d.watchRefund(executor.Result{Outcome: executor.Succeeded}, timing)
	}
}

// watchRefund sets the next look at a refund. A pending one is on the look-up schedule and then daily,
// and so is one whose last look failed. The watch ends with Stripe's first answer after refundWatch.
func (d *decision) watchRefund(last executor.Result, timing *Timing) {
	a, pause := d.Action, day
	left := a.FinishedAt.Add(refundWatch).Sub(d.Now)
	switch {
	case left <= 0 && (last.Outcome != executor.Uncertain || a.ReadFailures >= maxRefundLookUps):
		d.deferUntil(0)
		return
	case a.Code != api.CodeRefundPending && a.ReadFailures == 0:
		pause = min(settledRefundPause, left)
	case a.ReadFailures < len(timing.LookUp):
		pause = timing.LookUp[a.ReadFailures]
	}
	d.deferUntil(d.Now.Add(max(pause, min(last.RetryAfter, day))))
}

// beginLookUp leases the action for its next look-up, if that is due.
type beginLookUp struct {
	bySystem
	lease  string
	length time.Duration
}

func (c beginLookUp) decide(d *decision) error {
	a := d.Action
	if !awaitsLookUp(a) || d.Now < a.BusyUntil {
		return nil
	}
	switch call, ok := storedCall(a, d.Keys); {
	case !ok && a.Accepted():
		d.markUnknown(foreignCall)
	case !ok || !call.CanLookUp():
		d.deferUntil(0)
	default:
		d.lease(c.lease, c.length)
	}
	return nil
}

// endLookUp records what a look-up found.
type endLookUp struct {
	bySystem
	lease string
	call  calls.Call
	// quiet is true if no attempt could still be under way when the look-up began. Only then can it prove a failure.
	quiet  bool
	result executor.Result
	timing *Timing
}

func (c endLookUp) decide(d *decision) error {
	a, result := d.Action, c.result
	switch {
	case a.Lease == c.lease && a.Status == api.StatusSucceeded:
		c.settleRefund(d)
	case a.Lease == c.lease:
		c.settle(d)
	case result.Outcome == executor.Succeeded && a.Status == api.StatusFailed:
		// A person, a late answer or another worker got ahead of it and said failure, so the agent may have tried again.
		a.LateAnswer, a.Attention = masking.Storable(a, "A look-up reported late: "+words.Sentence(result.Cause)), true
		d.record(audit.LookedUp, audit.Details{ToolStatus: result.Status}, &audit.Payload{Text: result.Cause})
	}
	return nil
}

func (c endLookUp) settle(d *decision) {
	a, result := d.Action, c.result
	if result.Outcome == executor.Refused && !c.quiet {
		result.Outcome = executor.Uncertain
		result.Cause += ", but an attempt could still be under way"
	}
	a.ReadFailures++
	details := audit.Details{Attempt: a.ReadFailures, ToolStatus: result.Status}
	if result.Outcome == executor.Uncertain {
		d.lookAgain(details, result, c.timing)
		return
	}
	why := cause{code: api.CodeReconciled, detail: words.SettledByLookup + result.Cause, details: details}
	if a.Accepted() {
		why.detail = words.FollowedToEnd + result.Cause
	}
	if a.Accepted() && result.Outcome == executor.Succeeded && len(result.Output) == 0 {
		result.Output, result.Truncated = a.Output, a.OutputTruncated // The acceptance is the only answer there is.
	}
	why.payload = payloadOf(a, result)
	d.keepAnswer(c.call, result)
	if result.Outcome == executor.Succeeded {
		why.code = cmp.Or(result.Code, why.code)
		d.succeed(c.call, why, c.timing)
		return
	}
	d.move(api.StatusFailed, why)
	// No person has seen to it, and people are told of what they approved and then did not happen.
	a.Attention = a.DecidedAt != 0
}

// lookAgain is for a look-up that settled nothing. After the last, the outcome is unknown, for a person to resolve.
func (d *decision) lookAgain(details audit.Details, result executor.Result, timing *Timing) {
	a := d.Action
	if a.ReadFailures <= len(timing.LookUp) {
		d.deferUntil(d.Now.Add(max(timing.LookUp[a.ReadFailures-1], min(result.RetryAfter, day))))
		d.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause})
		return
	}
	d.deferUntil(0)
	d.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause + lastLookUp})
	if a.Accepted() {
		d.leaveToPerson("the tool accepted the call, and no look-up found how it ended")
	}
}

// settleRefund takes in what Stripe now says of a refund that it had made.
func (c endLookUp) settleRefund(d *decision) {
	a, result := d.Action, c.result
	details := audit.Details{Attempt: a.ReadFailures + 1, ToolStatus: result.Status}
	if result.Outcome == executor.Refused {
		d.keepAnswer(c.call, result)
		d.showToReviewers()
		d.move(api.StatusFailed, cause{code: api.CodeReconciled, detail: words.FailedLater + result.Cause, details: details, payload: payloadOf(a, result)})
		return
	}
	wasPending, paid := a.Code == api.CodeRefundPending, result.Outcome == executor.Succeeded && result.Code == ""
	a.ReadFailures++
	if paid {
		a.ReadFailures = 0
	}
	if paid && wasPending {
		a.Code, a.Detail = api.Code(api.StatusSucceeded), masking.Storable(a, result.Cause)
		d.keepAnswer(c.call, result)
	}
	d.watchRefund(result, c.timing)
	details.Code = string(a.Code)
	switch {
	case !wasPending:
	case paid:
		d.record(audit.Confirmed, details, new(payloadOf(a, result)))
	case a.DueAt == 0:
		// No one will look again, and the customer may never be paid.
		a.Attention = true
		d.showToReviewers()
		d.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause + lastLookUp})
	default:
		d.record(audit.LookedUp, details, &audit.Payload{Text: result.Cause})
	}
}
