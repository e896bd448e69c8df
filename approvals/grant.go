package approvals

import (
	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

func (c *change) grant(giver auth.Caller, scope api.GrantScope) error {
	a := c.action
	inForce, err := c.store.PolicyIn(c.tx.DB)
	if err != nil {
		return err
	}
	g := models.Grant{
		ID: models.NewID("grant", c.now), RunID: a.RunID, ActionID: a.ID, PersonID: giver.Person.ID, Groups: giver.Person.Groups,
		Scope: scope, Tool: a.Tool, Fingerprint: digest.ExactCall(inForce, a), Rules: grants.RuleNames(a.Terms.Requirement),
		CreatedAt: c.now, ExpiresAt: c.now.Add(a.Terms.Grant.Expires()),
	}
	g.Seal = c.store.Keys.Seal(keyring.Grant, digest.SealedGrant(g))
	if err := c.tx.Create(&g).Error; err != nil {
		return err
	}
	details := audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: scope, Rules: g.Rules, Deadline: g.ExpiresAt.Time(), Via: giver.Via}
	return c.record(audit.GrantGiven, details, nil)
}
