package approvals

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// givenGrant is a grant whose seal is valid, with its giver as they are today.
type givenGrant struct {
	models.Grant
	giver *models.Person
}

// sealedGrant covers all of a grant but its count of uses.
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
	var given []givenGrant
	for _, g := range grants {
		i := slices.IndexFunc(givers, func(p *models.Person) bool { return p.ID == g.PersonID })
		if i >= 0 && s.keys.Sealed(keyring.Grant, sealedGrant(g), g.Seal) {
			given = append(given, givenGrant{Grant: g, giver: givers[i]})
		}
	}
	return given, nil
}

func (g givenGrant) active(now models.Instant) bool {
	return g.RevokedAt == 0 && now < g.ExpiresAt && g.giver.Has(models.RoleReviewer)
}

func (s *Service) describeGrants(db *gorm.DB, run *models.Run, now models.Instant) ([]api.Grant, error) {
	grants, err := s.grantsOf(db, run.ID)
	return lists.Map(grants, func(g givenGrant) api.Grant {
		return api.Grant{
			ID: g.ID, Scope: g.Scope, Tool: g.Tool, Action: g.ActionID, GrantedBy: g.giver.Email, Uses: g.Uses,
			Active: g.active(now) && run.StoppedAt == 0, ExpiresAt: g.ExpiresAt.Time(), RevokedAt: g.RevokedAt.TimeOrNil(),
		}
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
	g := models.Grant{
		ID: models.NewID("grant", c.now), RunID: a.RunID, ActionID: a.ID, PersonID: giver.Person.ID, Groups: giver.Person.Groups,
		Scope: scope, Tool: a.Tool, Fingerprint: fingerprint(a.Tool, a.Arguments), Rules: ruleNames(a.Terms.Requirement),
		CreatedAt: c.now, ExpiresAt: c.now.Add(a.Terms.Grant.Expires()),
	}
	g.Seal = c.keys.Seal(keyring.Grant, sealedGrant(g))
	if err := c.tx.Create(&g).Error; err != nil {
		return err
	}
	details := audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: scope, Rules: g.Rules, Deadline: g.ExpiresAt.Time(), Via: giver.Via}
	return c.record(audit.GrantGiven, details, nil)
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
		if found = true; g.RevokedAt != 0 {
			continue
		}
		if g.RevokedAt, err = tx.Now(); err != nil {
			return false, err
		}
		// Sealing it again keeps anyone from bringing it back by clearing the column.
		g.Seal = s.keys.Seal(keyring.Grant, sealedGrant(g.Grant))
		if err := tx.Select("revoked_at", "seal").Updates(&g.Grant).Error; err != nil {
			return false, err
		}
		event := audit.Entry{Type: audit.GrantRevoked, Actor: actor, Details: audit.Details{RunID: runID, GrantID: g.ID, Tool: g.Tool}}
		if err := s.audit.Append(tx, event); err != nil {
			return false, err
		}
	}
	return found, nil
}
