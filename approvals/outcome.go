package approvals

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// resendWindow is how long after the first attempt a tool is trusted to remember its idempotency key.
const resendWindow = time.Hour

// start stores the call of an approved action that has passed its last check, and makes it `running`.
// That commits before anything is sent, and only once, which is why no call is made twice.
func (d *decision) start(facts calls.Facts, lease string, length time.Duration) {
	a, askedBy := d.Action, d.Action.Lease
	if facts.Call.HTTP.NamesApprovers() {
		facts.Call.ApprovedBy = d.approvers()
	}
	a.StoreCall(facts.Call)
	a.StartedAt, a.Attempts = d.Now, 0
	if a.CallKey != "" {
		a.CallKey = digest.CallKey(a) // The arguments and the revision may have changed since it was submitted.
	}
	a.CallSeal = d.Keys.Seal(keyring.Call, digest.SealedCall(a))
	counted := lists.Map(d.Votes, func(vote votes.Cast) audit.CountedVote {
		return audit.CountedVote{ID: vote.ID, Voter: vote.Voter.Email, Seats: vote.Seats, Uncounted: vote.Uncounted}
	})
	d.move(api.StatusRunning, cause{
		details: audit.Details{ActionDigest: a.ActionDigest, IdempotencyKey: a.IdempotencyKey(), Votes: counted},
		payload: audit.Payload{Facts: &facts},
	})
	if facts.Call.ByAgent {
		d.handToAgent(askedBy, facts.Call.Timeout())
	} else {
		d.beginAttempt(facts.Call, lease, length)
	}
}

// approvers returns the addresses of those whose approvals count, or of the person whose grant covers the action.
func (d *decision) approvers() (addresses []string) {
	for _, vote := range d.Votes {
		if vote.Vote.Vote == api.Approve && vote.Uncounted == "" {
			addresses = append(addresses, vote.Voter.Email)
		}
	}
	for _, grant := range d.Grants {
		if grant.ID == d.Action.GrantID {
			addresses = append(addresses, grant.Giver.Email)
		}
	}
	return addresses
}

func (d *decision) beginAttempt(call calls.Call, lease string, length time.Duration) {
	d.Action.Attempts++
	d.Action.Delay, d.Action.InFlightUntil = "", d.Now.Add(length+call.Timeout())
	d.lease(lease, length)
}

// storedCall returns the call that was sent, unless Twokey did not write it.
func storedCall(a *models.Action, keys *keyring.Keyring) (call calls.Call, ok bool) {
	call, ok = a.Call()
	return call, ok && keys.Sealed(keyring.Call, digest.SealedCall(a), a.CallSeal)
}

// forgetCall is for a call that provably had no effect. The next attempt is a first one again.
func (d *decision) forgetCall() {
	a := d.Action
	a.StoredCall, a.CallSeal, a.StartedAt, a.Attempts, a.InFlightUntil = nil, "", 0, 0, 0
}

// attempt is one committed permission to send a call.
type attempt struct {
	lease            string
	revision, number int
	call             calls.Call
	// earlierInFlight is until when the attempts before this one could be under way.
	earlierInFlight models.Instant
}

// settle records what came of an attempt.
type settle struct {
	bySystem
	attempt
	result executor.Result
	timing *Timing
}

func (c settle) needs(store.State, models.Instant) store.Needs {
	startsOver := c.result.Outcome == executor.TargetChanged
	return store.Needs{Votes: startsOver, Grants: startsOver}
}

func (c settle) decide(d *decision) error {
	a, result := d.Action, c.result
	if a.RecordedLease == c.lease {
		return nil // An earlier try committed, and only its acknowledgement was lost.
	}
	a.RecordedLease = c.lease
	why := cause{
		detail:  result.Cause,
		details: audit.Details{Attempt: c.number, ToolStatus: result.Status, Truncated: result.Truncated},
		payload: payloadOf(a, result),
	}
	why.payload.Text = why.detail
	if result.Outcome == executor.Succeeded {
		why.code = result.Code
	}
	if a.Lease != c.lease {
		c.settleLate(d, why)
		return nil
	}
	if !result.Lingering {
		a.InFlightUntil = c.earlierInFlight
	}
	if c.mayRunLater(a) {
		// The next try makes the whole last check again.
		d.forgetCall()
		d.move(api.StatusApproved, why)
		d.backOff(result.Cause, result.RetryAfter, c.timing)
		return nil
	}
	d.keepAnswer(c.call, result)
	switch result.Outcome {
	case executor.Succeeded:
		d.succeed(c.call, why, c.timing)
	case executor.Accepted:
		d.accept(result, why)
	default:
		c.settleFailure(d, why)
	}
	return nil
}

// settleFailure is for an attempt that did not succeed, or of which that is not known.
func (c settle) settleFailure(d *decision, why cause) {
	a, call, result := d.Action, c.call, c.result
	// An upstream's error about money does not say how far the tool got.
	inconclusive := result.Outcome == executor.Uncertain || (result.Outcome == executor.Failed && call.MCP != nil && a.Amount() != nil)
	// After one attempt that may have taken effect, a refusal of a later one proves nothing.
	certain := c.number == 1 && !inconclusive
	switch {
	case certain && result.Outcome == executor.TargetChanged && !call.ReadOnly:
		d.startOver(why)
	case certain && result.Outcome == executor.Blocked:
		why.code = api.CodePolicyViolation
		d.move(api.StatusDenied, why)
	case certain && result.Outcome == executor.Failed:
		// A person should know that an upstream's write may be half done.
		why.code, why.routine = api.CodeToolError, call.MCP == nil || call.ReadOnly
		d.move(api.StatusFailed, why)
	case certain || call.ReadOnly:
		a.Terms.Partial, why.code = false, api.CodeToolError
		if result.Status == 0 && result.Outcome != executor.Refused {
			why.code = api.CodeToolUnreachable
		}
		d.move(api.StatusFailed, why)
	case mayResend(a, call, d.Now.Add(result.RetryAfter), c.timing):
		d.record(audit.AttemptUncertain, why.details, &why.payload)
		d.deferUntil(d.Now.Add(max(c.timing.Resend[a.Attempts-1], result.RetryAfter)))
		a.Delay = masking.Storable(a, result.Cause)
	default:
		d.record(audit.AttemptUncertain, why.details, &why.payload)
		d.markUnknown(result.Cause)
	}
}

// settleLate is for an answer that comes after the worker lost the action. Only a success settles anything.
func (c settle) settleLate(d *decision, why cause) {
	a, result := d.Action, c.result
	a.LateAnswer = masking.Storable(a, fmt.Sprintf("Attempt %d reported late: %s.", c.number, result.Cause))
	// A person or a look-up said that it had failed, and the agent may have acted on that.
	tookIt := result.Outcome == executor.Succeeded || result.Outcome == executor.Accepted
	a.Attention = a.Attention || (tookIt && a.Status == api.StatusFailed && a.WasUnknown)
	d.record(audit.LateAnswer, why.details, &why.payload)
	open := a.Status == api.StatusRunning || a.Status == api.StatusUnknown
	if result.Outcome == executor.Succeeded && open && a.Revision == c.revision {
		d.keepAnswer(c.call, result)
		d.succeed(c.call, why, c.timing)
	}
}

func (d *decision) keepAnswer(call calls.Call, result executor.Result) {
	a := d.Action
	if a.ErasedAt != 0 {
		return
	}
	a.Reference, a.Output, a.Terms.RichOutput, a.OutputTruncated = "", result.Output, result.Rich, result.Truncated
	if len(result.Output) > 0 {
		a.Source = models.Storable(cmp.Or(result.Source, call.Source))
	}
	if result.Outcome == executor.Succeeded && !call.ReadOnly {
		output, _ := a.Answer()
		a.Reference = masking.Reference(a, cmp.Or(result.Reference, call.ReferenceIn(output)))
	}
}

func payloadOf(a *models.Action, result executor.Result) audit.Payload {
	payload := describe.LoggedOutput(a, result.Output, result.Rich)
	payload.Reference = result.Reference
	return payload
}

// startOver begins the next revision after the tool found the target changed.
// That also changes the idempotency key, under which the tool may have stored its refusal.
func (d *decision) startOver(why cause) {
	a := d.Action
	a.Output, a.OutputTruncated = nil, false
	d.forgetCall()
	a.Changes++
	if a.Changes > maxChanges {
		d.move(api.StatusStale, why)
		return
	}
	a.Revision++
	a.ReviewDigest, a.ApprovalsGiven = "", 0
	d.move(api.StatusSubmitted, why)
	a.DueAt = d.Now.Add(store.RedeliverAfter)
}

// markUnknown has the action keep its targets until a person or a look-up settles it.
func (d *decision) markUnknown(detail string) {
	d.leaveToPerson(detail)
	if call, ok := storedCall(d.Action, d.Keys); ok && call.CanLookUp() {
		d.enqueue()
	}
}

// leaveToPerson is markUnknown with no look-ups.
func (d *decision) leaveToPerson(detail string) {
	d.showToReviewers()
	d.Action.WasUnknown = true
	d.move(api.StatusUnknown, cause{detail: detail})
}

// showToReviewers is for an action that needs attention. One that had no seats is for any reviewer to look into.
func (d *decision) showToReviewers() {
	if !d.Action.Reviewed() {
		d.showTo(selection.GroupAudience(dualcontrol.AnyReviewer))
	}
}

const foreignCall = "its stored call was not written by Twokey"

// resend takes up a running action that no worker holds: its worker died, or its next attempt is due.
type resend struct {
	bySystem
	lease  string
	timing *Timing
	// afterOutage is true if a lease may have lapsed only because its living holder could not reach the database.
	afterOutage bool
}

func (resend) needs(store.State, models.Instant) store.Needs {
	return store.Needs{Agent: true, Run: true}
}

func (c resend) decide(d *decision) error {
	a := d.Action
	if a.Status != api.StatusRunning || a.Accepted() || d.Now < a.BusyUntil || (a.Lease != "" && c.afterOutage) {
		return nil
	}
	const lost = "the worker stopped before it recorded an answer"
	switch call, ok := storedCall(a, d.Keys); {
	case !ok:
		d.markUnknown(foreignCall)
	case call.ByAgent:
		d.markUnreported()
	case call.ReadOnly:
		d.move(api.StatusFailed, cause{code: api.CodeToolUnreachable, detail: lost})
	case !mayResend(a, call, d.Now, c.timing):
		d.markUnknown(lost)
	case d.halted() != nil:
		d.markUnknown("an attempt gave no certain answer, and it was not sent again. " + d.halted().Reason)
	default:
		d.beginAttempt(call, c.lease, c.timing.Lease)
		d.record(audit.Resent, audit.Details{Attempt: a.Attempts}, nil)
	}
	return nil
}

func mayResend(a *models.Action, call calls.Call, at models.Instant, timing *Timing) bool {
	return call.Idempotent && a.Attempts <= len(timing.Resend) && at < a.StartedAt.Add(resendWindow)
}
