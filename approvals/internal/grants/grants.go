// Package grants says when a grant has ended, and when a run's budget is spent. It does no I/O.
package grants

import (
	"cmp"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Given is a grant whose seal is valid, with its giver and its agent as they are today.
type Given struct {
	models.Grant
	Giver *models.Person
	Agent *models.Agent
}

// A grant that has ended stays ended. Changes to its giver or its agent leave a time on their rows, and
// end every earlier grant. What a policy ends, the next could bring back, so publishing revokes it.

// Withdrawn says why the grant's giver or agent no longer stands behind it, or is empty.
func (g Given) Withdrawn() string {
	switch {
	case !g.Giver.Has(models.RoleReviewer):
		return "Its giver is no longer an active reviewer."
	case g.Giver.GrantsEndedAt >= g.CreatedAt:
		return "Its giver has since been disabled, reset or unlinked, or has lost a role or a group."
	case g.Agent.RevokedAt != 0 || g.Agent.LastRevokedAt >= g.CreatedAt:
		return words.AgentRevoked
	case g.Agent.ChangedAt >= g.CreatedAt:
		return words.AgentChanged
	}
	return ""
}

// LifeUnder returns when a policy lets the grant expire, and why it can cover no new action before then, if it cannot.
func (g Given) LifeUnder(inForce *policy.Policy, run *models.Run, now models.Instant) (expires models.Instant, ended string) {
	lifetime := inForce.GrantLifetime(policy.Grant{Profile: g.Agent.Profile, Tool: g.Tool, Scope: g.Scope, Rules: g.Rules, Groups: g.Groups})
	if lifetime == 0 {
		return g.ExpiresAt, "The policy no longer offers it."
	}
	expires = min(g.ExpiresAt, g.CreatedAt.Add(lifetime))
	if spent := SpentBudget(run, inForce.RunLimits(g.Agent.Profile, run.Narrowing.Budget), run.Steps+1, now); spent != nil {
		return expires, spent.Reason
	}
	return expires, ""
}

// Ending says why the grant can cover no new action, or is empty while it can.
func (g Given) Ending(inForce *policy.Policy, run *models.Run, now models.Instant) string {
	expires, ended := g.LifeUnder(inForce, run, now)
	switch {
	case g.RevokedAt != 0:
		return cmp.Or(g.EndedBecause, "It was revoked.")
	case now >= expires:
		return "It has expired."
	case run.StoppedAt != 0:
		return words.RunStopped
	}
	return cmp.Or(g.Withdrawn(), ended)
}

// RuleNames lists the names of a requirement's rules.
func RuleNames(requirement dualcontrol.Requirement) []string {
	return lists.Map(requirement.Rules, func(rule dualcontrol.Rule) string { return rule.Name })
}

// Revocation is the event that says that a grant was revoked.
func Revocation(g models.Grant, actor string) audit.Entry {
	event := audit.Entry{Type: audit.GrantRevoked, Actor: actor, Details: audit.Details{RunID: g.RunID, GrantID: g.ID, Tool: g.Tool}}
	if g.EndedBecause != "" {
		event.Payload = &audit.Payload{Text: g.EndedBecause}
	}
	return event
}
