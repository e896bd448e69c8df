package approvals

import (
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// grant has the giver's approval stand for later actions of the run.
func (d *decision) grant(giver auth.Caller, scope api.GrantScope) {
	a := d.Action
	g := models.Grant{
		ID: models.IDOf("grant", d.Now, d.Random), RunID: a.RunID, ActionID: a.ID, PersonID: giver.Person.ID, Groups: giver.Person.Groups,
		Scope: scope, Tool: a.Tool, Fingerprint: digest.ExactCall(d.Policy, a), Rules: grants.RuleNames(a.Terms.Requirement),
		CreatedAt: d.Now, ExpiresAt: d.Now.Add(a.Terms.Grant.Expires()),
	}
	d.Grants = append(d.Grants, grants.Given{Grant: g})
	details := audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: scope, Rules: g.Rules, Deadline: g.ExpiresAt.Time(), Via: giver.Via}
	d.record(audit.GrantGiven, details, nil)
}

// hasGranted reports whether the person's approval of this action came with such a grant.
func (d *decision) hasGranted(person *models.Person, scope api.GrantScope) bool {
	return slices.ContainsFunc(d.Grants, func(g grants.Given) bool {
		return g.ActionID == d.Action.ID && g.PersonID == person.ID && g.Scope == scope
	})
}

// useGrant lets an action that policy would send to review go on, if a grant covers it. It is
// asked at authorization and again just before the call, so a grant that has ended since covers nothing.
func (d *decision) useGrant(j judgement) (covered bool) {
	i := slices.IndexFunc(d.Grants, d.coveredBy)
	if i < 0 {
		return false
	}
	a, g := d.Action, &d.Grants[i]
	a.GrantID = g.ID
	d.adopt(j)
	if g.ID != j.earlierGrant {
		g.Uses++
		d.showTo(selection.PersonAudience(g.Giver.Email))
		d.record(audit.GrantUsed, audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: g.Scope, Subject: g.Giver.Email}, nil)
	}
	return true
}

// coveredBy holds a grant against the policy as it is now: its giver must be able to approve this action alone.
func (d *decision) coveredBy(g grants.Given) bool {
	a, offer := d.Action, d.Action.Terms.Grant
	answersAll := !slices.ContainsFunc(grants.RuleNames(a.Terms.Requirement), func(name string) bool { return !slices.Contains(g.Rules, name) })
	stands := g.RevokedAt == 0 && d.Now < min(g.ExpiresAt, g.CreatedAt.Add(offer.Expires())) && g.Withdrawn() == ""
	return stands && offer.Scope != "" && offer.Covers(g.Scope) && g.Tool == a.Tool &&
		(g.Scope == api.GrantTool || g.Fingerprint == digest.ExactCall(d.Policy, a)) &&
		answersAll && votes.Sufficient(a.Terms.Requirement, votes.Of(a, nil).Approver(g.Giver, g.Groups))
}

// revokeOwnGrants is for an action whose approval no longer stands, and so neither does what was granted with it.
func (d *decision) revokeOwnGrants() {
	d.require(d.Loaded.Grants, "its run's grants were not loaded")
	for i, g := range d.Grants {
		if g.ActionID == d.Action.ID && g.RevokedAt == 0 {
			d.Grants[i].RevokedAt = d.Now
			d.Events = append(d.Events, grants.Revocation(g.Grant, d.actor))
		}
	}
}
