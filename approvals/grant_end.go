package approvals

import (
	"cmp"
	"slices"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// A grant that has ended stays ended. Changes to its giver or its agent leave a time on their rows, and
// end every earlier grant. What a policy ends, the next could bring back, so publishing revokes it.

// withdrawn says why the grant's giver or agent no longer stands behind it, or is empty.
func (g givenGrant) withdrawn() string {
	switch {
	case !g.giver.Has(models.RoleReviewer):
		return "Its giver is no longer an active reviewer."
	case g.giver.GrantsEndedAt >= g.CreatedAt:
		return "Its giver has since been disabled, reset or unlinked, or has lost a role or a group."
	case g.agent.RevokedAt != 0 || g.agent.LastRevokedAt >= g.CreatedAt:
		return agentRevoked
	case g.agent.ChangedAt >= g.CreatedAt:
		return agentChanged
	}
	return ""
}

// lifeUnder returns when a policy lets the grant expire, and why it can cover no new action before then, if it cannot.
func (g givenGrant) lifeUnder(inForce *policy.Policy, run *models.Run, now models.Instant) (expires models.Instant, ended string) {
	lifetime := inForce.GrantLifetime(policy.Grant{Profile: g.agent.Profile, Tool: g.Tool, Scope: g.Scope, Rules: g.Rules, Groups: g.Groups})
	if lifetime == 0 {
		return g.ExpiresAt, "The policy no longer offers it."
	}
	expires = min(g.ExpiresAt, g.CreatedAt.Add(lifetime))
	if spent := spentBudget(run, inForce.RunLimits(g.agent.Profile, run.Narrowing.Budget), run.Steps+1, now); spent != nil {
		return expires, spent.Reason
	}
	return expires, ""
}

// ending says why the grant can cover no new action, or is empty while it can.
func (g givenGrant) ending(inForce *policy.Policy, run *models.Run, now models.Instant) string {
	expires, ended := g.lifeUnder(inForce, run, now)
	switch {
	case g.RevokedAt != 0:
		return cmp.Or(g.EndedBecause, "It was revoked.")
	case now >= expires:
		return "It has expired."
	case run.StoppedAt != 0:
		return runStopped
	}
	return cmp.Or(g.withdrawn(), ended)
}

// revokeEndedGrants revokes every unexpired grant that has ended under one of the policies.
func (s *Service) revokeEndedGrants(tx *models.Tx, now models.Instant, policies ...*policy.Policy) error {
	var runs []*models.Run
	err := tx.Where("stopped_at = 0 AND id IN (SELECT run_id FROM grants WHERE revoked_at = 0 AND expires_at > ?)", now).Order("id").Find(&runs).Error
	if err != nil {
		return err
	}
	for _, run := range runs {
		grants, err := s.grantsOf(tx.DB, run.ID)
		if err != nil {
			return err
		}
		for _, g := range slices.DeleteFunc(grants, func(g givenGrant) bool { return g.RevokedAt != 0 || now >= g.ExpiresAt }) {
			run := *run
			last, err := models.Find[models.Action](tx.Select("id").Where("run_id = ? AND grant_id = ? AND status = 'approved'", run.ID, g.ID))
			if err != nil {
				return err
			}
			if last != nil {
				run.Steps-- // The run's last step may still be waiting to run on the grant.
			}
			for _, p := range policies {
				g.EndedBecause = cmp.Or(g.EndedBecause, g.ending(p, &run, now))
			}
			if g.EndedBecause == "" {
				continue
			}
			if err := s.revoke(tx, audit.System, g.Grant); err != nil {
				return err
			}
		}
	}
	return nil
}
