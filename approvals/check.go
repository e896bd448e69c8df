package approvals

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// maxChanges is how often an action may be found changed at the last moment and still get another revision.
const maxChanges = 3

var refusalChanged = &calls.Refusal{
	Code: api.CodeActionChanged, Reason: "The stored action no longer matches the digest taken when it was submitted.",
}

// check holds an action against the policy in force. It is the one decision behind
// authorizing a submission, reassessing a pending action, and the last check before a call.
type check struct {
	bySystem
	evaluation
	// lease is what the worker holds the action by, if the call starts.
	lease  string
	timing *Timing
}

// request takes the locks under which concurrent actions cannot slip under a limit together, or miss each other as twins.
func (c check) request() store.Request {
	request := requestFor(c.seen.ID, c)
	request.Tenant, request.Urgent, request.Bytes = c.seen.Agent, c.seen.Status == api.StatusApproved, sizeOf(c.seen)
	if c.assessment == nil {
		return request
	}
	request.Buckets = lists.Map(c.assessment.Buckets, func(bucket policy.Bucket) string { return bucket.Key })
	if mustNotRepeat(c.seen, c.assessment.Once) {
		request.Locks = []string{"repeats of " + c.seen.Fingerprint}
	}
	for _, target := range c.assessment.Facts.Targets {
		request.Bytes += len(target.Document)
	}
	return request
}

func (c check) needs(state store.State, now models.Instant) store.Needs {
	a := state.Action
	needs := store.Needs{Agent: true, Run: true, Grants: true, Votes: a.Reviewed(), Budget: c.budgetQuery(a, now)}
	if c.assessment == nil {
		return needs
	}
	facts := c.assessment.Facts
	needs.Named = append(c.assessment.People(), a.Terms.Requirement.People()...)
	needs.Identical, needs.Targets = mustNotRepeat(a, c.assessment.Once), c.claims
	needs.Unknown = !facts.Call.ByAgent || facts.MustReport()
	place := now
	if keepsPlace(state, c.assessment) {
		place = a.AuthorizedAt
	}
	var mildest policy.Decision
	needs.Windows, mildest = windowsOf(c.assessment, place)
	if a.Status == api.StatusSubmitted && mildest == policy.Allow && !facts.Call.ByAgent {
		needs.Queues = c.claims
	}
	return needs
}

func (c check) decide(d *decision) error {
	if err := d.requirePolicy(c.policy); err != nil {
		return err
	}
	a := d.Action
	d.expireIfLate()
	if c.overtaken(a) {
		return nil
	}
	d.escalateIfDue()
	if pause := d.pause(); pause != nil && a.Status == api.StatusApproved && d.stopped() == nil {
		d.holdFor(pause)
		return nil
	}
	refusal := cmp.Or(d.halted(), d.overRunLimits(c.limits), c.refusal)
	if !sameSubmission(a, c.seen) || c.refusal == refusalChanged {
		refusal = refusalChanged
	}
	a.Sensitive = lists.Union(a.Sensitive, c.policy.Handling(a.Tool).Sensitive)
	switch {
	case refusal != nil && refusal.Code == api.CodePaused && c.assessment != nil:
		// Someone will want to know afterwards which requests the pause turned away.
		a.PolicyVersion = c.policy.Version
		d.deny(judgement{evaluation: &c.evaluation}, refusal)
	case refusal != nil:
		a.PolicyVersion = c.policy.Version
		d.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason, payload: audit.Payload{Facts: refusal.Facts}})
	case c.trouble != nil:
		d.rereadLater(c.trouble, c.timing)
	case d.judge(&c.evaluation):
		c.proceed(d)
	}
	return nil
}

// overtaken reports whether the action has moved on since it was evaluated.
func (e *evaluation) overtaken(now *models.Action) bool {
	return now.Status != e.seen.Status || now.Revision != e.seen.Revision || now.Lease != e.seen.Lease ||
		(e.trouble != nil && now.ReadFailures != e.seen.ReadFailures) ||
		(now.Status == api.StatusPending && now.DueAt == 0)
}

// sameSubmission reports whether two readings of an action agree on all that its digests cover.
func sameSubmission(a, b *models.Action) bool {
	return a.ActionDigest == b.ActionDigest && a.Origin() == b.Origin() && a.OnBehalfOf == b.OnBehalfOf && a.Run == b.Run && a.RunID == b.RunID &&
		a.Tool == b.Tool && bytes.Equal(a.Arguments, b.Arguments) && slices.Equal(a.Editors, b.Editors) && slices.Equal(a.IdentityAliases, b.IdentityAliases)
}

// proceed is for an action that nothing stands in the way of.
func (c check) proceed(d *decision) {
	a := d.Action
	switch {
	case a.Status == api.StatusApproved && !a.Terms.RunsLike(c.seen.Terms):
		d.requeue()
	case a.Status == api.StatusApproved:
		d.start(c.assessment.Facts, c.lease, c.timing.Lease)
	case d.clearedOnlyByRestoredVotes():
		d.leaveRestoredToPerson()
	case !a.Reviewed() && len(a.Terms.Claims) == 0 && !a.Terms.ByAgent:
		// With no targets to wait for, what was just checked is the last check.
		d.move(api.StatusApproved, cause{})
		d.start(c.assessment.Facts, c.lease, c.timing.Lease)
	default:
		d.approve() // This job goes straight on; the due time covers its death.
	}
}

// judgement is a fresh verdict on an action, and how it differs from the last.
type judgement struct {
	*evaluation
	policy.Verdict
	repeat
	// newPolicy is true if the last verdict came from another version, and newTerms if it demanded other approvals.
	newPolicy, newTerms bool
	// newPerson is true if a rule's expression now names someone else.
	newPerson bool
	// earlierGrant is the grant that the last verdict relied on.
	earlierGrant string
}

// judge holds the action against fresh facts and the policy's verdict on them.
// It reports whether the action may go on, and otherwise has already moved it.
func (d *decision) judge(e *evaluation) (proceed bool) {
	a, call := d.Action, e.assessment.Facts.Call
	j := judgement{evaluation: e, newPolicy: a.PolicyVersion != e.policy.Version, earlierGrant: a.GrantID}
	d.takePlace(e.assessment)
	j.Verdict, j.repeat = d.verdict(e.assessment), judgeRepeat(a, d.precedents(e.assessment.Once))
	earlier := a.Terms
	earlier.Requirement, j.newPerson = earlier.Requirement.Renamed(j.Requirement)
	if j.Decision != policy.Deny && keepsItsSeats(a, e.assessment.Facts) {
		j.Verdict = noMilderThan(earlier, j.Verdict)
	}
	j.newTerms = j.newPolicy && !demandsAlike(a.Terms, j.Verdict)
	a.PolicyVersion, a.DuplicateOf, a.GrantID = e.policy.Version, cmp.Or(j.duplicateOf, a.DuplicateOf), ""
	a.Terms = j.termsFor(a)
	absent, obstacle := votes.Of(a, nil, d.Now).CheckNamed(d.Named)
	a.Terms.Absent = absent

	switch {
	case j.Decision != policy.Allow && j.Decision != policy.Ask:
		d.deny(j, &calls.Refusal{Code: api.CodePolicyViolation, Reason: j.Denial()})
	case obstacle != "":
		d.deny(j, &calls.Refusal{Code: api.CodeNoApprover, Reason: obstacle})
	case !a.Reviewed():
		return d.judgeUnreviewed(j)
	case a.Status == api.StatusSubmitted && a.EditedRevision == a.Revision:
		d.park(j, api.CodeEdited)
	case a.Status == api.StatusSubmitted && call.MCP != nil:
		d.park(j, api.CodeToolChanged)
	case a.Status == api.StatusSubmitted:
		d.park(j, api.CodeTargetChanged) // The tool itself refused the last revision, and that began this one.
	case j.duplicateOf != "" || j.newPerson || j.reviewDigest != a.ReviewDigest:
		d.reviewAgain(j)
	default:
		return d.keepVotes(j)
	}
	return false
}

func (j judgement) termsFor(a *models.Action) models.Terms {
	call := j.assessment.Facts.Call
	terms := models.Terms{
		Rules: j.Rules, Reasons: j.Reasons, Requirement: j.Requirement,
		RunWithinMillis: j.RunWithin.Milliseconds(), RecentSignInMillis: j.RecentSignIn.Milliseconds(), Claims: j.claims,
		Findings: j.Findings, Partial: call.Command != nil || ((call.MCP != nil || call.ByAgent) && !call.ReadOnly),
		ByAgent: call.ByAgent, MustReport: j.assessment.Facts.MustReport(), Passkey: j.Passkey, Slack: j.Slack,
	}
	if a.RunID != "" && len(a.Editors) == 0 {
		terms.Grant = j.Grant
	}
	return terms
}

// demandsAlike reports whether a verdict asks for the same approvals as the terms do.
func demandsAlike(terms models.Terms, verdict policy.Verdict) bool {
	return bytes.Equal(canon.Marshal(verdict.Requirement), canon.Marshal(terms.Requirement)) &&
		verdict.RecentSignIn.Milliseconds() == terms.RecentSignInMillis && verdict.Passkey == terms.Passkey && verdict.Slack == terms.Slack
}

// keepsItsSeats reports whether people were asked about this same call. Its approvals can then only become
// stricter, whatever is published. Only another amount or other arguments are judged from scratch.
func keepsItsSeats(a *models.Action, facts calls.Facts) bool {
	edited := a.Status == api.StatusSubmitted && a.EditedRevision == a.Revision
	return a.Reviewed() && !edited && (sameAmount(a, facts) || a.Status == api.StatusPending)
}

func amountOf(facts calls.Facts) api.Amount { return *cmp.Or(facts.Amount, &api.Amount{}) }

func sameAmount(a *models.Action, facts calls.Facts) bool {
	return amountOf(facts) == api.Amount{Minor: a.AmountMinor, Currency: a.Currency}
}

// noMilderThan adds to a verdict all that the earlier terms demanded and it does not.
func noMilderThan(earlier models.Terms, verdict policy.Verdict) policy.Verdict {
	demanded := verdict.Requirement.Rules
	if verdict.Decision == policy.Allow {
		verdict.Requirement, demanded = earlier.Requirement, nil
	}
	verdict.Requirement = verdict.Requirement.AtLeast(earlier.Requirement)
	// A rule that is kept from the earlier terms keeps its reason.
	now, then := verdict.Reasons, earlier.Reasons
	verdict.Reasons = nil
	for _, rule := range verdict.Requirement.Rules {
		source := then
		if slices.ContainsFunc(demanded, rule.Equal) {
			source = now
		}
		if i := slices.IndexFunc(source, func(r calls.Reason) bool { return r.Rule == rule.Name }); i >= 0 {
			verdict.Reasons = append(verdict.Reasons, source[i])
		}
	}
	verdict.Passkey = verdict.Passkey || earlier.Passkey
	verdict.Slack = earlier.Slack && (verdict.Slack || verdict.Decision == policy.Allow)
	if recent := earlier.RecentSignIn(); recent != 0 {
		verdict.RecentSignIn = min(cmp.Or(verdict.RecentSignIn, recent), recent)
	}
	return verdict
}

// judgeUnreviewed is for an action that is not denied, and that no one has been asked about yet.
func (d *decision) judgeUnreviewed(j judgement) (proceed bool) {
	code := api.CodeApprovalRequired
	switch {
	case j.duplicateOf != "":
		code = api.CodeLikelyDuplicate
		if j.Decision == policy.Allow {
			d.Action.Terms.Reasons = nil // A rule that allows it is no reason for its review.
		}
	case j.Decision == policy.Allow:
		d.adopt(j)
		return true
	case d.useGrant(j):
		return true
	}
	if refusal := d.outOfApprovals(j.limits); refusal != nil {
		d.deny(j, refusal)
	} else {
		d.park(j, code)
	}
	return false
}

func (d *decision) deny(j judgement, refusal *calls.Refusal) {
	// What reviewers saw stays as they saw it. The event holds the facts that were denied.
	if !d.Action.Reviewed() || d.Action.Status == api.StatusSubmitted {
		d.adopt(j)
	}
	d.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason, payload: audit.Payload{Facts: &j.assessment.Facts}})
}

// adopt makes the facts those of the action's present revision.
func (d *decision) adopt(j judgement) {
	a, facts, reviewDigest := d.Action, j.assessment.Facts, j.reviewDigest
	if a.Revision != j.seen.Revision {
		reviewDigest = digest.Review(a, facts)
	}
	if reviewDigest == a.ReviewDigest && !a.Reviewed() {
		return
	}
	m := masking.Of(a)
	a.ReviewDigest, a.TargetDigest = reviewDigest, j.targetDigest
	// Queues and lists hold this copy of many actions at once. The card shows the revision's, which is whole.
	a.Summary = models.Storable(lists.Clip(m.Text(facts.Summary), words.MaxSummary))
	a.AmountMinor, a.Currency = amountOf(facts).Minor, amountOf(facts).Currency
	d.Revision = &models.Revision{ActionID: a.ID, Number: a.Revision, Arguments: a.Arguments, Facts: facts, ReadAt: cmp.Or(j.readAt, d.Now)}
	d.Targets = lists.Map(facts.Targets, func(target calls.Target) models.ActionTarget {
		label := models.Storable(lists.Clip(m.Text(target.Key), words.MaxName))
		return models.ActionTarget{ActionID: a.ID, Target: digest.TargetID(target.Key), Label: label, Locked: target.Lock}
	})
}

// park sends the action to review with no votes and a new deadline.
func (d *decision) park(j judgement, code api.Code) {
	a := d.Action
	d.Loaded.Votes = d.Loaded.Votes || !a.Reviewed() // There are none to load before anyone has been asked.
	a.ParkedAt, a.ReviewBy = d.Now, d.Now.Add(j.Expires)
	d.adopt(j)
	d.recount()
	d.move(api.StatusPending, cause{code: code, detail: j.reason, payload: audit.Payload{Facts: &j.assessment.Facts, Reasons: a.Terms.Reasons}})
}

// reviewAgain voids the votes, because what would run is not what was approved.
func (d *decision) reviewAgain(j judgement) {
	a, facts, code := d.Action, j.assessment.Facts, api.CodeTargetChanged
	switch {
	case j.duplicateOf != "":
		code = api.CodeLikelyDuplicate
	case j.reviewed == nil:
	case j.reviewed.Call.MCP != nil && facts.Call.MCP != nil && j.reviewed.Call.MCP.Schema != facts.Call.MCP.Schema:
		code = api.CodeToolChanged
	case j.newPolicy && (j.targetDigest == a.TargetDigest || sameDocuments(*j.reviewed, facts)):
		code = api.CodePolicyChanged
	}
	if j.newPerson {
		j.reason = cmp.Or(j.reason, "A rule now names another person to approve it.")
	}
	if a.Status == api.StatusApproved {
		a.Changes++
	}
	if a.Status == api.StatusApproved && a.Changes > maxChanges {
		d.move(api.StatusStale, cause{payload: audit.Payload{Facts: &facts}})
		return
	}
	a.Revision++
	d.park(j, code)
}

// sameDocuments reports whether every target that both sets of facts read is unchanged.
func sameDocuments(before, after calls.Facts) bool {
	return !slices.ContainsFunc(after.Targets, func(now calls.Target) bool {
		return slices.ContainsFunc(before.Targets, func(then calls.Target) bool {
			return then.Key == now.Key && !bytes.Equal(then.Document, now.Document)
		})
	})
}

// keepVotes counts the votes of an unchanged action against the requirement as it is now.
func (d *decision) keepVotes(j judgement) (met bool) {
	a, code := d.Action, api.CodeApprovalRequired
	d.withdrawStaleApprovals()
	if d.recount() {
		return true
	}
	if j.newTerms {
		code = api.CodePolicyChanged
	}
	a.ReviewBy = min(a.ReviewBy, d.Now.Add(j.Expires))
	if a.Status != api.StatusPending {
		d.move(api.StatusPending, cause{code: code})
		return false
	}
	if j.newTerms {
		a.Code = code
	}
	d.deferUntil(0)
	d.record(audit.Reassessed, audit.Details{Code: string(a.Code), Rules: j.Rules, Deadline: a.ReviewBy.Time()}, nil)
	return false
}
