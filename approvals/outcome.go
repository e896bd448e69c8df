package approvals

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	recordRetry = 250 * time.Millisecond
	// recordGrace is how long a stopping worker waits for the database before it lets an answer go.
	recordGrace = time.Minute
)

// recordResult stores what came of an attempt. A database outage only delays it.
func (w *Worker) recordResult(ctx context.Context, done *attempt, result executor.Result) (*models.Action, error) {
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		periodic.Sleep(patient, recordGrace)
		giveUp()
	})()

	for warned := false; ; warned = true {
		action, err := w.changeAfter(patient, done.actionID, audit.System, prelude{reads: (*change).askClaims},
			func(c *change) error { return w.settle(c, done, result) })
		if err == nil {
			return action, nil
		}
		if !warned {
			w.log.Warn("cannot record a result yet; still trying", "action", done.actionID, "result", result.Cause, "error", err)
		}
		if !periodic.Sleep(patient, recordRetry) {
			w.log.Error("a result was never recorded", "action", done.actionID, "result", result.Cause)
			return nil, err
		}
	}
}

func (w *Worker) settle(c *change, done *attempt, result executor.Result) error {
	a := c.action
	if a.RecordedLease == done.lease {
		return nil // An earlier try committed, and only its acknowledgement was lost.
	}
	a.RecordedLease = done.lease
	why := cause{
		detail:  result.Cause,
		details: audit.Details{Attempt: done.number, ToolStatus: result.Status, Truncated: result.Truncated},
		payload: payloadOf(result),
	}
	if result.Outcome == executor.Succeeded {
		why.code = result.Code
	}
	if a.Lease != done.lease {
		return w.settleLate(c, done, result, why)
	}
	if !result.Lingering {
		a.InFlightUntil = done.earlierInFlight
	}
	if mayRunLater(a, done, result) {
		return w.runLater(c, result, why)
	}
	c.keepAnswer(done.call, result)
	switch result.Outcome {
	case executor.Succeeded:
		return w.succeed(c, done.call, why)
	case executor.Accepted:
		return c.accept(result, why)
	}
	return w.settleFailure(c, done, result, why)
}

// settleFailure is for an attempt that did not succeed, or of which that is not known.
func (w *Worker) settleFailure(c *change, done *attempt, result executor.Result, why cause) error {
	a := c.action
	// After one attempt that may have taken effect, a refusal of a later one proves nothing.
	certain := done.number == 1 && !inconclusive(result, done.call, a)
	switch {
	case certain && result.Outcome == executor.TargetChanged && !done.call.ReadOnly:
		return c.startOver(why)
	case certain && result.Outcome == executor.Blocked:
		why.code = api.CodePolicyViolation
		return c.move(api.StatusDenied, why)
	case certain && result.Outcome == executor.Failed:
		why.code, why.routine = api.CodeToolError, failsRoutinely(done.call)
		return c.move(api.StatusFailed, why)
	case certain || done.call.ReadOnly:
		a.Terms.Partial = false
		if why.code = api.CodeToolError; result.Status == 0 && result.Outcome != executor.Refused {
			why.code = api.CodeToolUnreachable
		}
		return c.move(api.StatusFailed, why)
	}
	why.payload.Text = why.detail
	if err := c.record(audit.AttemptUncertain, why.details, &why.payload); err != nil {
		return err
	}
	if w.mayResend(a, done.call, c.now.Add(result.RetryAfter)) {
		c.rest(c.now.Add(max(w.timing.Resend[a.Attempts-1], result.RetryAfter)))
		a.Delay = masking.Storable(a, result.Cause)
		return nil
	}
	return c.giveUp(result.Cause)
}

// inconclusive includes an upstream's error about money, since that does not say how far the tool got.
func inconclusive(result executor.Result, call policy.Call, a *models.Action) bool {
	return result.Outcome == executor.Uncertain || (result.Outcome == executor.Failed && call.MCP != nil && a.Amount() != nil)
}

// failsRoutinely is false of an upstream's write, which a person should know may be half done.
func failsRoutinely(call policy.Call) bool { return call.MCP == nil || call.ReadOnly }

// settleLate is for an answer that comes after the worker lost the action. Only a success settles anything.
func (w *Worker) settleLate(c *change, done *attempt, result executor.Result, why cause) error {
	a := c.action
	a.LateAnswer = masking.Storable(a, fmt.Sprintf("Attempt %d reported late: %s.", done.number, result.Cause))
	// A person or a look-up said that it had failed, and the agent may have acted on that.
	tookIt := result.Outcome == executor.Succeeded || result.Outcome == executor.Accepted
	a.Attention = a.Attention || (tookIt && a.Status == api.StatusFailed && a.WasUnknown)
	why.payload.Text = why.detail
	if err := c.record(audit.LateAnswer, why.details, &why.payload); err != nil {
		return err
	}
	open := a.Status == api.StatusRunning || a.Status == api.StatusUnknown
	if result.Outcome != executor.Succeeded || !open || a.Revision != done.revision {
		return nil
	}
	c.keepAnswer(done.call, result)
	return w.succeed(c, done.call, why)
}

func (c *change) keepAnswer(call policy.Call, result executor.Result) {
	a := c.action
	if a.ErasedAt != 0 {
		return
	}
	a.Reference = ""
	a.Output, a.OutputTruncated = result.Output, result.Truncated
	if len(result.Output) > 0 {
		a.Source = models.Storable(cmp.Or(result.Source, call.Source))
	}
	if result.Outcome == executor.Succeeded && !call.ReadOnly {
		reference := cmp.Or(result.Reference, call.ReferenceIn(result.Output))
		a.Reference = masking.Reference(a, reference)
	}
}

func payloadOf(result executor.Result) audit.Payload {
	return audit.Payload{Output: describe.OutputJSON(result.Output), Reference: result.Reference}
}

// startOver begins the next revision after the tool found the target changed.
// That also changes the idempotency key, under which the tool may have stored its refusal.
func (c *change) startOver(why cause) error {
	a := c.action
	a.Output, a.OutputTruncated = nil, false
	c.forgetCall()
	if a.Changes++; a.Changes > maxChanges {
		return c.move(api.StatusStale, why)
	}
	a.Revision++
	a.ReviewDigest, a.ApprovalsGiven = "", 0
	if err := c.move(api.StatusSubmitted, why); err != nil {
		return err
	}
	a.DueAt = c.now.Add(store.RedeliverAfter)
	return nil
}

// giveUp says `unknown`. The action keeps its targets until a person or a look-up settles it.
func (c *change) giveUp(detail string) error {
	c.showToReviewers()
	c.action.WasUnknown = true
	if err := c.move(api.StatusUnknown, cause{detail: detail}); err != nil {
		return err
	}
	if call, ok := c.storedCall(); ok && call.CanLookUp() {
		c.handOver()
	}
	return nil
}

// leaveToPerson is giveUp with no look-ups.
func (c *change) leaveToPerson(detail string) error {
	if err := c.giveUp(detail); err != nil {
		return err
	}
	c.rest(0)
	return nil
}

// showToReviewers is for an action that needs attention. One that had no seats is for any reviewer to look into.
func (c *change) showToReviewers() {
	if !c.action.Reviewed() {
		admit(c.tx, c.action.ID, selection.GroupAudience(dualcontrol.AnyReviewer))
	}
}
