package approvals

import (
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// useGrant lets an action that policy would send to review go on, if a grant covers it. It is
// asked at authorization and again just before the call, so a grant that has ended since covers nothing.
func (c *change) useGrant(inForce *policy.Policy, j judgement) (covered bool, err error) {
	a := c.action
	if a.Terms.Grant.Scope == "" {
		return false, nil
	}
	given, err := c.store.Grants(c.tx.DB, a.RunID)
	i := slices.IndexFunc(given, func(g grants.Given) bool { return c.coveredBy(inForce, g) })
	if i < 0 {
		return false, err
	}
	g, uses := given[i], 1
	if g.ID == j.earlierGrant {
		uses = 0
	}
	// The update waits for a revocation that is under way, and a later one waits for this.
	used := c.tx.Exec("UPDATE grants SET uses = uses + ? WHERE id = ? AND revoked_at = 0", uses, g.ID)
	if used.Error != nil || used.RowsAffected == 0 {
		return false, used.Error
	}
	a.GrantID = g.ID
	c.adopt(j)
	if uses == 0 {
		return true, nil
	}
	admit(c.tx, a.ID, selection.PersonAudience(g.Giver.Email))
	return true, c.record(audit.GrantUsed, audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: g.Scope, Subject: g.Giver.Email}, nil)
}

// coveredBy holds a grant against the policy as it is now: its giver must be able to approve this action alone.
func (c *change) coveredBy(inForce *policy.Policy, g grants.Given) bool {
	a, offer := c.action, c.action.Terms.Grant
	answersAll := !slices.ContainsFunc(grants.RuleNames(a.Terms.Requirement), func(name string) bool { return !slices.Contains(g.Rules, name) })
	stands := g.RevokedAt == 0 && c.now < min(g.ExpiresAt, g.CreatedAt.Add(offer.Expires())) && g.Withdrawn() == ""
	return stands && offer.Covers(g.Scope) && g.Tool == a.Tool &&
		(g.Scope == api.GrantTool || g.Fingerprint == digest.ExactCall(inForce, a)) &&
		answersAll && votes.Sufficient(a.Terms.Requirement, votes.Current{Action: a}.Approver(g.Giver, g.Groups))
}

// revokeOwnGrants is for an action whose approval no longer stands, and so neither does what was granted with it.
func (c *change) revokeOwnGrants() error {
	if c.action.RunID == "" {
		return nil
	}
	_, err := c.store.RevokeGrants(c.tx, c.actor, c.action.RunID, func(g grants.Given) bool { return g.ActionID == c.action.ID })
	return err
}

// hasGranted reports whether the person's approval of this action came with such a grant.
func (c *change) hasGranted(person *models.Person, scope api.GrantScope) (bool, error) {
	given, err := c.store.Grants(c.tx.DB, c.action.RunID)
	return slices.ContainsFunc(given, func(g grants.Given) bool {
		return g.ActionID == c.action.ID && g.PersonID == person.ID && g.Scope == scope
	}), err
}
