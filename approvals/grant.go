package approvals

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// givenGrant is a grant whose seal is valid, with its giver and its agent as they are today.
type givenGrant struct {
	models.Grant
	giver *models.Person
	agent *models.Agent
}

// sealedGrant covers all of a grant but its count of uses, and the words for why it ended.
func sealedGrant(g models.Grant) []byte {
	return canon.Marshal(struct {
		Names  []string         `json:"names"`
		Groups []string         `json:"groups"`
		Rules  []string         `json:"rules"`
		Times  []models.Instant `json:"times"`
	}{
		[]string{g.ID, g.RunID, g.ActionID, g.PersonID, string(g.Scope), g.Tool, g.Fingerprint},
		g.Groups, g.Rules, []models.Instant{g.CreatedAt, g.ExpiresAt, g.RevokedAt},
	})
}

// grantsOf returns a run's grants, oldest first, less any that Twokey did not seal.
func (s *Service) grantsOf(db *gorm.DB, runID string) ([]givenGrant, error) {
	var grants []models.Grant
	if err := db.Where("run_id = ?", runID).Order("id").Find(&grants).Error; err != nil || len(grants) == 0 {
		return nil, err
	}
	var givers []*models.Person
	if err := db.Where("id IN (SELECT person_id FROM grants WHERE run_id = ?)", runID).Find(&givers).Error; err != nil {
		return nil, err
	}
	agent, err := models.Find[models.Agent](db.Where("name = (SELECT agent FROM runs WHERE id = ?)", runID))
	if agent == nil {
		return nil, err
	}
	var given []givenGrant
	for _, g := range grants {
		i := slices.IndexFunc(givers, func(p *models.Person) bool { return p.ID == g.PersonID })
		if i >= 0 && s.keys.Sealed(keyring.Grant, sealedGrant(g), g.Seal) {
			given = append(given, givenGrant{Grant: g, giver: givers[i], agent: agent})
		}
	}
	return given, nil
}

func (s *Service) describeGrants(db *gorm.DB, inForce *policy.Policy, run *models.Run, now models.Instant) ([]api.Grant, error) {
	grants, err := s.grantsOf(db, run.ID)
	return lists.Map(grants, func(g givenGrant) api.Grant {
		expires, _ := g.lifeUnder(inForce, run, now)
		ended := g.ending(inForce, run, now)
		grant := api.Grant{
			ID: g.ID, Scope: g.Scope, Tool: g.Tool, Action: g.ActionID, GrantedBy: g.giver.Email, Uses: g.Uses,
			Active: ended == "", Ended: ended, ExpiresAt: expires.Time(),
		}
		if g.EndedBecause == "" {
			grant.RevokedAt = g.RevokedAt.TimeOrNil()
		}
		return grant
	}), err
}

// permitsGrant says why a person who may approve may not also grant.
func (s standing) permitsGrant(person *models.Person, scope api.GrantScope) error {
	terms := s.action.Terms
	switch {
	case terms.Grant.Scope == "":
		return api.Problemf(api.ProblemNotGrantable, "The policy offers no grant for this action.")
	case !terms.Grant.Covers(scope):
		return api.Problemf(api.ProblemNotGrantable, "The policy offers a grant only for this exact call.")
	case !sufficient(terms.Requirement, s.reviewer(person)):
		return api.Problemf(api.ProblemNotGrantable, "Your approval alone is not enough for this action, so you cannot grant it.")
	}
	return nil
}

func sufficient(requirement dualcontrol.Requirement, alone dualcontrol.Reviewer) bool {
	return requirement.Tally([]dualcontrol.Reviewer{alone}).Met
}

func (c *change) grant(giver auth.Caller, scope api.GrantScope) error {
	a := c.action
	inForce, err := c.policyInForce(c.tx.DB)
	if err != nil {
		return err
	}
	g := models.Grant{
		ID: models.NewID("grant", c.now), RunID: a.RunID, ActionID: a.ID, PersonID: giver.Person.ID, Groups: giver.Person.Groups,
		Scope: scope, Tool: a.Tool, Fingerprint: exactCall(inForce, a), Rules: ruleNames(a.Terms.Requirement),
		CreatedAt: c.now, ExpiresAt: c.now.Add(a.Terms.Grant.Expires()),
	}
	g.Seal = c.keys.Seal(keyring.Grant, sealedGrant(g))
	if err := c.tx.Create(&g).Error; err != nil {
		return err
	}
	details := audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: scope, Rules: g.Rules, Deadline: g.ExpiresAt.Time(), Via: giver.Via}
	return c.record(audit.GrantGiven, details, nil)
}

// exactCall identifies a call however it is spelt. The action's stored fingerprint will not do, since no digest covers it.
func exactCall(inForce *policy.Policy, a *models.Action) string {
	return fingerprint(a.Tool, inForce.Spelling(proposalOf(a)))
}

func ruleNames(requirement dualcontrol.Requirement) []string {
	return lists.Map(requirement.Rules, func(rule dualcontrol.Rule) string { return rule.Name })
}

// RevokeGrant ends a grant. Once it returns, no call starts on that grant.
func (s *Service) RevokeGrant(ctx context.Context, caller auth.Caller, runID, grantID string) (*RunView, error) {
	return s.steer(ctx, caller, runID, func(tx *models.Tx, run *models.Run) error {
		found, err := s.revokeGrants(tx, caller.Actor(), run.ID, func(g givenGrant) bool { return g.ID == grantID })
		if err == nil && !found {
			err = api.Problemf(api.ProblemNotFound, "The run has no such grant.")
		}
		return err
	})
}

func (s *Service) revokeGrants(tx *models.Tx, actor, runID string, chosen func(givenGrant) bool) (found bool, err error) {
	grants, err := s.grantsOf(tx.DB, runID)
	if err != nil {
		return false, err
	}
	for _, g := range grants {
		if !chosen(g) {
			continue
		}
		found = true
		if g.RevokedAt != 0 {
			continue
		}
		if err := s.revoke(tx, actor, g.Grant); err != nil {
			return false, err
		}
	}
	return found, nil
}

func (s *Service) revoke(tx *models.Tx, actor string, g models.Grant) (err error) {
	if g.RevokedAt, err = tx.Now(); err != nil {
		return err
	}
	// Sealing it again keeps anyone from bringing it back by clearing the column.
	g.Seal = s.keys.Seal(keyring.Grant, sealedGrant(g))
	if err := tx.Select("revoked_at", "ended_because", "seal").Updates(&g).Error; err != nil {
		return err
	}
	event := audit.Entry{Type: audit.GrantRevoked, Actor: actor, Details: audit.Details{RunID: g.RunID, GrantID: g.ID, Tool: g.Tool}}
	if g.EndedBecause != "" {
		event.Payload = &audit.Payload{Text: g.EndedBecause}
	}
	return s.audit.Append(tx, event)
}
