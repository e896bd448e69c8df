package approvals

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
)

// transitions is the whole state machine. A status that is not a key is final.
var transitions = map[api.Status][]api.Status{
	api.StatusSubmitted: {
		api.StatusPending, api.StatusApproved, api.StatusDenied, api.StatusFailed, api.StatusCancelled,
		api.StatusUnknown, // restored
	},
	api.StatusPending: {
		api.StatusPending,   // in a new revision
		api.StatusSubmitted, // edited
		api.StatusUnknown,   // restored, and then cleared without a new approval
		api.StatusApproved, api.StatusRejected, api.StatusDenied, api.StatusExpired, api.StatusCancelled,
	},
	api.StatusApproved: {
		api.StatusRunning, api.StatusPending, api.StatusDenied, api.StatusFailed,
		api.StatusExpired, api.StatusCancelled, api.StatusStale,
		api.StatusSubmitted, // edited
		api.StatusUnknown,   // restored
	},
	api.StatusRunning: {
		api.StatusSucceeded, api.StatusFailed, api.StatusUnknown, api.StatusStale,
		api.StatusDenied,    // a guard stopped the call before it had any effect
		api.StatusSubmitted, // the tool refused the first attempt because the target had changed
		api.StatusApproved,  // nothing was sent, or the tool put the call off
	},
	api.StatusUnknown:   {api.StatusSucceeded, api.StatusFailed},
	api.StatusSucceeded: {api.StatusFailed}, // a refund that Stripe had taken failed later
}

// claiming lists the statuses in which an action has a place in its targets' queues.
var claiming = []api.Status{api.StatusApproved, api.StatusRunning, api.StatusUnknown}

// trying lists the statuses between which an action goes back and forth while its tool puts it off.
var trying = []api.Status{api.StatusApproved, api.StatusRunning}

// cause says why an action moves.
type cause struct {
	// code defaults to the new status.
	code api.Code
	// detail is shown to the agent and to people.
	detail string
	// by names the person or agent who ended the action.
	by string
	// routine marks a failure that no person need look into, such as a test command's.
	routine bool
	details audit.Details
	payload audit.Payload
}

// move is the only function that changes an action's status. It ends the worker's
// lease, keeps the clocks and the target queues in step, and writes the event.
func (c *change) move(to api.Status, why cause) error {
	a, from := c.action, c.action.Status
	if !slices.Contains(transitions[from], to) {
		return fmt.Errorf("action %s cannot go from %s to %s", a.ID, from, to)
	}
	a.Status, a.Code = to, cmp.Or(why.code, api.Code(to))
	a.Detail, a.DecidedBy = masking.Storable(a, why.detail), why.by
	a.BlockedBy, a.Delay = "", ""
	if !slices.Contains(trying, from) || !slices.Contains(trying, to) {
		a.ReadFailures = 0
	}
	c.noteMove(from)
	c.rest(0)
	// People are told of what they approved and then did not happen.
	fellThrough := from != api.StatusUnknown && slices.Contains(describe.FailureStatuses, to) && !why.routine
	a.Attention = to == api.StatusUnknown || from == api.StatusSucceeded || (fellThrough && a.DecidedAt != 0)
	switch {
	case from == api.StatusPending && (to == api.StatusApproved || to == api.StatusRejected):
		a.DecidedAt = c.now
	case to == api.StatusPending, to == api.StatusSubmitted:
		a.DecidedAt = 0
	}
	if to.Done() {
		a.FinishedAt = c.now
	}
	if err := c.takeBackApproval(from); err != nil {
		return err
	}
	if err := c.keepQueues(from); err != nil {
		return err
	}
	return c.recordMove(why)
}

// takeBackApproval ends what rested on the approvals of an action that has gone back to be checked or reviewed.
func (c *change) takeBackApproval(from api.Status) error {
	to := c.action.Status
	if slices.Contains(claiming, from) && (to == api.StatusPending || to == api.StatusSubmitted) {
		if err := c.revokeOwnGrants(); err != nil {
			return err
		}
	}
	if to == api.StatusSubmitted {
		return c.voidVotes()
	}
	return nil
}

// keepQueues joins or leaves the target queues, as the action's new status asks.
func (c *change) keepQueues(from api.Status) error {
	a, to := c.action, c.action.Status
	switch had, has := slices.Contains(claiming, from), slices.Contains(claiming, to); {
	case has && !had:
		a.ApprovedAt, a.RunBy = c.now, c.now.Add(a.Terms.RunWithin())
		c.joinQueues()
	case had && !has:
		return c.leaveQueues(from == api.StatusUnknown && to == api.StatusSucceeded)
	}
	return nil
}

func (c *change) recordMove(why cause) error {
	a, details := c.action, why.details
	details.Code, details.Amount, details.Rules = string(a.Code), a.Amount(), a.Terms.Rules
	details.TargetDigest, details.DuplicateOf = a.TargetDigest, a.DuplicateOf
	details.Findings, details.GrantID = a.Terms.Findings, a.GrantID
	if deadline := a.Deadline(); deadline != 0 {
		details.Deadline = deadline.Time()
	}
	why.payload.Text = why.detail
	var payload *audit.Payload
	if why.payload.Text != "" || why.payload.Facts != nil || why.payload.Output != nil {
		payload = &why.payload
	}
	return c.record(audit.Became(a.Status), details, payload)
}

// expireIfLate ends the action if its clock has run out. Every change that could
// let it advance calls this first, so deadlines hold with the sweeper stopped.
func (c *change) expireIfLate() error {
	deadline := c.action.Deadline()
	if deadline == 0 || c.now < deadline {
		return nil
	}
	actor := c.actor
	defer func() { c.actor = actor }()
	c.actor = audit.System // Whoever happened to notice did not do it.
	a := c.action
	if a.Status == api.StatusPending {
		return c.move(api.StatusExpired, cause{code: api.CodeReviewExpired})
	}
	switch pause, err := store.AskPause(c.tx.DB, a).First(); {
	case err != nil:
		return err
	case pause != nil && pause.PausedAt < deadline:
		return nil // A worker will hold it, under the policy's lock.
	}
	a.DuplicateOf = cmp.Or(a.BlockedBy, a.DuplicateOf)
	return c.move(api.StatusExpired, cause{code: api.CodeRunWindowExpired, detail: a.Delay})
}
