package approvals

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Command is one step in the life of an action. It holds all that the step learned outside the database.
type Command interface {
	// actor names who takes the step, for the audit log.
	actor() string
	// needs says what must be loaded besides the action, its claims and its tallies.
	needs(state store.State, now models.Instant) store.Needs
	// decide returns an error only to change nothing.
	decide(d *decision) error
}

// These give a command its actor, and its needs unless it says otherwise.
type (
	bySystem struct{}
	byActor  string
	byCaller struct{ caller auth.Caller }
)

func (bySystem) actor() string                                 { return audit.System }
func (bySystem) needs(store.State, models.Instant) store.Needs { return store.Needs{} }
func (c byActor) actor() string                                { return string(c) }
func (byActor) needs(store.State, models.Instant) store.Needs  { return store.Needs{} }
func (c byCaller) actor() string                               { return c.caller.Actor() }

// needs is for seeing whether a reviewer may see the action.
func (c byCaller) needs(store.State, models.Instant) store.Needs {
	return store.Needs{Votes: c.caller.Person != nil}
}

// Decide returns what comes of a command. It does no I/O, reads no clock, and leaves its arguments as they are.
func Decide(state store.State, facts store.Facts, command Command) (store.Change, error) {
	d := &decision{Facts: facts, actor: command.actor()}
	d.State = store.State{
		Action: state.Action.Clone(), Claims: slices.Clone(state.Claims), Tallies: state.Tallies, Run: state.Run,
		Votes: slices.Clone(state.Votes), Viewers: slices.Clone(state.Viewers), Grants: slices.Clone(state.Grants),
	}
	if err := command.decide(d); err != nil || d.fault != nil {
		return store.Change{}, cmp.Or(d.fault, err)
	}
	if d.Action.Terms.ByAgent {
		d.holdOnlyWhatIsInUse()
	}
	selection.KeepSearchable(state.Action, d.Action)
	return d.Change, nil
}

// decision is a change in the making.
type decision struct {
	store.Facts
	store.Change
	actor string
	// fault is a mistake in this program. It voids the whole change.
	fault error
}

// require fails the decision unless a condition holds that the code relies on.
func (d *decision) require(holds bool, what string) {
	if !holds && d.fault == nil {
		d.fault = fmt.Errorf("action %s: %s", d.Action.ID, what)
	}
}

// errPolicyReplaced sends a step back to start again under the new policy.
var errPolicyReplaced = errors.New("another policy was published")

// requirePolicy fails unless the policy that a step went by is still in force.
func (d *decision) requirePolicy(used *policy.Policy) error {
	if d.PolicyErr == nil && (used == nil || !d.Policy.Same(used)) {
		return errPolicyReplaced
	}
	return d.PolicyErr
}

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
	// routine marks an ending that no person need look into, such as a test command's.
	routine bool

	details audit.Details
	payload audit.Payload
}

// move is the only function that changes an action's status. It ends the worker's
// lease, keeps the clocks and the target queues in step, and writes the event.
func (d *decision) move(to api.Status, why cause) {
	a, from := d.Action, d.Action.Status
	d.require(slices.Contains(transitions[from], to), "it cannot go from "+string(from)+" to "+string(to))
	a.Status, a.Code, a.MovedAt = to, cmp.Or(why.code, api.Code(to)), d.Now
	a.Detail, a.DecidedBy = masking.Storable(a, why.detail), why.by
	a.BlockedBy, a.Delay = "", ""
	if !slices.Contains(trying, from) || !slices.Contains(trying, to) {
		a.ReadFailures = 0
	}
	d.deferUntil(0)
	// People are told of what they approved and then did not happen.
	fellThrough := from != api.StatusUnknown && slices.Contains(describe.FailureStatuses, to) && !why.routine
	a.Attention = (to == api.StatusUnknown && !why.routine) || from == api.StatusSucceeded || (fellThrough && a.DecidedAt != 0)
	switch {
	case from == api.StatusPending && (to == api.StatusApproved || to == api.StatusRejected):
		a.DecidedAt = d.Now
	case to == api.StatusPending, to == api.StatusSubmitted:
		a.DecidedAt = 0
		d.takeBackApproval(from)
	}
	if to.Done() {
		a.FinishedAt = d.Now
	}
	d.keepQueues(from)
	d.recordMove(from, why)
}

// takeBackApproval ends what rested on the approvals of an action that has gone back to be checked or reviewed.
func (d *decision) takeBackApproval(from api.Status) {
	if slices.Contains(claiming, from) {
		d.revokeOwnGrants()
	}
	if d.Action.Status == api.StatusSubmitted && d.Action.Reviewed() {
		current := d.currentVotes() // The revision has ended, so this marks them all as void.
		d.Votes = current.Seating(current.Tally())
	}
}

func (d *decision) recordMove(from api.Status, why cause) {
	a, details := d.Action, why.details
	d.Moves = append(d.Moves, store.Move{From: from, To: a.Status, Code: a.Code})
	details.Code, details.Amount, details.Rules = string(a.Code), a.Amount(), a.Terms.Rules
	details.TargetDigest, details.DuplicateOf = a.TargetDigest, a.DuplicateOf
	details.Findings, details.GrantID, details.ByAgent = a.Terms.Findings, a.GrantID, a.Terms.ByAgent
	if deadline := a.Deadline(); deadline != 0 {
		details.Deadline = deadline.Time()
	}
	why.payload.Text = why.detail
	var payload *audit.Payload
	if why.payload.Text != "" || why.payload.Facts != nil || why.payload.Output != nil {
		payload = &why.payload
	}
	d.record(audit.Became(a.Status), details, payload)
}

// record appends an event about the action, with its status, revision and digests as they now stand.
func (d *decision) record(event audit.Type, details audit.Details, payload *audit.Payload) {
	a := d.Action
	details.Status, details.Revision, details.PolicyVersion, details.ReviewDigest = a.Status, a.Revision, a.PolicyVersion, a.ReviewDigest
	if a.IsRequest() {
		details.Request = a.ID
	}
	details.NeedsPasskey = a.Terms.Passkey && a.Status == api.StatusPending
	entry := audit.Entry{Type: event, Actor: d.actor, ActionID: a.ID, Details: details}
	if payload != nil && a.ErasedAt == 0 { // A late answer must not bring erased data back.
		entry.Payload = masking.Payload(masking.Of(a), payload)
	}
	d.Events = append(d.Events, entry)
}

// expireIfLate ends the action if its clock has run out. Every command that could
// let it advance calls this first, so deadlines hold with the sweeper stopped.
func (d *decision) expireIfLate() {
	a, deadline := d.Action, d.Action.Deadline()
	if deadline == 0 || d.Now < deadline {
		return
	}
	actor := d.actor
	d.actor = audit.System // Whoever happened to notice did not do it.
	switch pause := d.pause(); {
	case a.Status == api.StatusPending:
		d.move(api.StatusExpired, cause{code: api.CodeReviewExpired})
	case pause == nil || pause.PausedAt >= deadline: // Otherwise a worker will hold it.
		a.DuplicateOf = cmp.Or(a.BlockedBy, a.DuplicateOf)
		d.move(api.StatusExpired, cause{code: api.CodeRunWindowExpired, detail: a.Delay})
	case a.AwaitsStart():
		d.holdFor(pause) // No worker comes to it.
	}
	d.actor = actor
}

// enqueue has a worker look at the action as soon as this change commits.
func (d *decision) enqueue() { d.Action.DueAt, d.Enqueue = d.Now.Add(store.RedeliverAfter), true }

// deferUntil ends the action's lease, and keeps workers off it until the given time.
func (d *decision) deferUntil(at models.Instant) {
	d.Action.Lease, d.Action.BusyUntil, d.Action.DueAt = "", at, at
}

// showTo lets audiences see the action from now on.
func (d *decision) showTo(audiences ...string) {
	for _, audience := range audiences {
		if !slices.ContainsFunc(d.Viewers, func(v models.Viewer) bool { return v.Audience == audience }) {
			d.Viewers = append(d.Viewers, models.Viewer{ActionID: d.Action.ID, Audience: audience})
		}
	}
}

// requireVisible answers for an action that the caller may not see as if it did not exist.
func (d *decision) requireVisible(caller auth.Caller) error {
	if !selection.Sees(caller, d.Action, d.Viewers) {
		return store.ErrNotFound
	}
	return nil
}
