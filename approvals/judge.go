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
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// maxChanges is how often an action may be found changed at the last moment and still get another revision.
const maxChanges = 3

// judgement is a fresh verdict on an action, and how it differs from the last.
type judgement struct {
	policy.Verdict
	facts policy.Facts
	// newPolicy is true if the last verdict came from another version, and newTerms if it demanded other approvals.
	newPolicy, newTerms bool
	repeat
	// readAt is when the facts' targets were read.
	readAt models.Instant
	// earlierGrant is the grant that the last verdict relied on.
	earlierGrant string
}

// judge holds the action against fresh facts and the policy in force. It is the one
// decision behind authorizing, reassessing and the last check before a call. It
// reports whether the action may go on, and otherwise has already moved it.
func (c *change) judge(f finding, past func(claims []string) (precedents, error)) (proceed bool, err error) {
	a, version := c.action, f.policy.Version
	j := judgement{facts: f.assessment.Facts, newPolicy: a.PolicyVersion != version, earlierGrant: a.GrantID, readAt: cmp.Or(f.readAt, c.now)}
	if j.Verdict, err = c.decide(f.assessment); err != nil {
		return false, err
	}
	claims := digest.Claims(a, j.facts)
	before, err := past(claims)
	if err != nil {
		return false, err
	}
	j.repeat = judgeRepeat(a, before)
	if j.Decision != policy.Deny && keepsItsSeats(a, j) {
		j.Verdict = noMilderThan(a.Terms, j.Verdict)
	}
	j.newTerms = !bytes.Equal(canon.Marshal(j.Requirement), canon.Marshal(a.Terms.Requirement)) ||
		j.RecentSignIn.Milliseconds() != a.Terms.RecentSignInMillis
	a.PolicyVersion, a.DuplicateOf, c.dirty = version, cmp.Or(j.duplicateOf, a.DuplicateOf), true
	a.Terms = models.Terms{
		Rules: j.Rules, Reasons: j.Reasons, Requirement: j.Requirement,
		RunWithinMillis: j.RunWithin.Milliseconds(), RecentSignInMillis: j.RecentSignIn.Milliseconds(), Claims: claims,
		Findings: j.Findings, Partial: j.facts.Call.Command != nil || (j.facts.Call.MCP != nil && !j.facts.Call.ReadOnly),
	}
	if a.GrantID = ""; a.RunID != "" && len(a.Editors) == 0 {
		a.Terms.Grant = j.Grant
	}

	switch {
	case j.Decision != policy.Allow && j.Decision != policy.Ask:
		return false, c.deny(j, &policy.Refusal{Code: api.CodePolicyViolation, Reason: j.Denial()})
	case !a.Reviewed():
		return c.judgeUnreviewed(f, j)
	case a.Status == api.StatusSubmitted && a.EditedRevision == a.Revision:
		return false, c.park(j, api.CodeEdited)
	case a.Status == api.StatusSubmitted && j.facts.Call.MCP != nil:
		return false, c.park(j, api.CodeToolChanged)
	case a.Status == api.StatusSubmitted:
		// The tool itself refused the last revision, and that began this one.
		return false, c.park(j, api.CodeTargetChanged)
	case j.duplicateOf != "" || digest.Review(a, j.facts) != a.ReviewDigest:
		return false, c.reviewAgain(j)
	}
	return c.keepVotes(j)
}

// keepsItsSeats reports whether people were asked about this same call. Its approvals can then only become
// stricter, whatever is published. Only another amount or other arguments are judged from scratch.
func keepsItsSeats(a *models.Action, j judgement) bool {
	edited := a.Status == api.StatusSubmitted && a.EditedRevision == a.Revision
	sameAmount := amountOf(j.facts) == api.Amount{Minor: a.AmountMinor, Currency: a.Currency}
	return a.Reviewed() && !edited && (sameAmount || a.Status == api.StatusPending)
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
		if i := slices.IndexFunc(source, func(r policy.Reason) bool { return r.Rule == rule.Name }); i >= 0 {
			verdict.Reasons = append(verdict.Reasons, source[i])
		}
	}
	if recent := earlier.RecentSignIn(); recent != 0 {
		verdict.RecentSignIn = min(cmp.Or(verdict.RecentSignIn, recent), recent)
	}
	return verdict
}

// judgeUnreviewed is for an action that is not denied, and that no one has been asked about yet.
func (c *change) judgeUnreviewed(f finding, j judgement) (proceed bool, err error) {
	code := api.CodeApprovalRequired
	switch {
	case j.duplicateOf != "":
		code = api.CodeLikelyDuplicate
		if j.Decision == policy.Allow {
			c.action.Terms.Reasons = nil // A rule that allows it is no reason for its review.
		}
	case j.Decision == policy.Allow:
		c.adopt(j)
		return true, nil
	default:
		if covered, err := c.useGrant(f.policy, j); covered || err != nil {
			return err == nil, err
		}
	}
	switch refusal, err := c.outOfApprovals(f); {
	case err != nil:
		return false, err
	case refusal != nil:
		return false, c.deny(j, refusal)
	}
	return false, c.park(j, code)
}

func (c *change) deny(j judgement, refusal *policy.Refusal) error {
	// What reviewers saw stays as they saw it. The event holds the facts that were denied.
	if !c.action.Reviewed() || c.action.Status == api.StatusSubmitted {
		c.adopt(j)
	}
	return c.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason, payload: audit.Payload{Facts: &j.facts}})
}

// adopt makes the facts those of the action's present revision.
func (c *change) adopt(j judgement) {
	facts := j.facts
	a, amount, sum := c.action, amountOf(facts), digest.Review(c.action, facts)
	if sum == a.ReviewDigest && !a.Reviewed() {
		return
	}
	a.ReviewDigest, a.TargetDigest = sum, digest.Target(facts)
	// Queues and lists hold this copy of many actions at once. The card shows the revision's, which is whole.
	a.Summary = models.Storable(lists.Clip(masking.Of(a).Text(facts.Summary), words.MaxSummary))
	a.AmountMinor, a.Currency = amount.Minor, amount.Currency
	c.indexTargets(facts.Targets)
	revision := models.Revision{ActionID: a.ID, Number: a.Revision, Arguments: a.Arguments, Facts: facts, ReadAt: j.readAt}
	revision.Seal = c.store.Keys.Seal(keyring.Revision, digest.SealedRevision(revision))
	models.Insert(c.tx, `ON CONFLICT (action_id, number) DO UPDATE
		SET arguments = excluded.arguments, facts = excluded.facts, read_at = excluded.read_at, seal = excluded.seal`, revision)
}

// park sends the action to review with no votes and a new deadline.
func (c *change) park(j judgement, code api.Code) error {
	if !c.action.Reviewed() {
		c.votes = func() ([]votes.Cast, error) { return nil, nil } // No one has been asked yet.
	}
	c.action.ParkedAt, c.action.ReviewBy = c.now, c.now.Add(j.Expires)
	c.adopt(j)
	if _, err := c.recount(); err != nil {
		return err
	}
	return c.move(api.StatusPending, cause{code: code, detail: j.reason, payload: audit.Payload{Facts: &j.facts, Reasons: c.action.Terms.Reasons}})
}

// reviewAgain voids the votes, because what would run is not what was approved.
func (c *change) reviewAgain(j judgement) error {
	a, code := c.action, api.CodeTargetChanged
	reviewed, err := store.Revision(c.tx.DB, a.ID, a.Revision)
	switch {
	case err != nil:
		return err
	case j.duplicateOf != "":
		code = api.CodeLikelyDuplicate
	case reviewed != nil && retooled(reviewed.Facts.Call, j.facts.Call):
		code = api.CodeToolChanged
	case j.newPolicy && reviewed != nil && (digest.Target(j.facts) == a.TargetDigest || sameDocuments(reviewed.Facts, j.facts)):
		code = api.CodePolicyChanged
	}
	if a.Status == api.StatusApproved {
		if a.Changes++; a.Changes > maxChanges {
			return c.move(api.StatusStale, cause{payload: audit.Payload{Facts: &j.facts}})
		}
	}
	a.Revision++
	return c.park(j, code)
}

// keepVotes counts the votes of an unchanged action against the requirement as it is now.
func (c *change) keepVotes(j judgement) (met bool, err error) {
	a, code := c.action, api.CodeApprovalRequired
	if err := c.voidStaleApprovals(); err != nil {
		return false, err
	}
	if met, err = c.recount(); err != nil || met {
		return met, err
	}
	if j.newPolicy && j.newTerms {
		code = api.CodePolicyChanged
	}
	a.ReviewBy = min(a.ReviewBy, c.now.Add(j.Expires))
	if a.Status != api.StatusPending {
		return false, c.move(api.StatusPending, cause{code: code})
	}
	if code == api.CodePolicyChanged {
		a.Code = code
	}
	c.rest(0)
	return false, c.record(audit.Reassessed, audit.Details{Code: string(a.Code), Rules: j.Rules, Deadline: a.ReviewBy.Time()}, nil)
}

// sameDocuments reports whether every target that both sets of facts read is unchanged.
func sameDocuments(before, after policy.Facts) bool {
	return !slices.ContainsFunc(after.Targets, func(now policy.Target) bool {
		return slices.ContainsFunc(before.Targets, func(then policy.Target) bool {
			return then.Key == now.Key && !bytes.Equal(then.Document, now.Document)
		})
	})
}

// retooled reports whether an upstream has changed a tool's schema between two calls of it.
func retooled(before, after policy.Call) bool {
	return before.MCP != nil && after.MCP != nil && before.MCP.Schema != after.MCP.Schema
}
