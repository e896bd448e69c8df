// Package grants says when a grant has ended, and when a run's budget is spent. It does no I/O.
package grants

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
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

// Micros is how many units of a stored cost make one.
const Micros = 1e6

// Unspent lists the statuses in which an action has had no effect, and never will.
var Unspent = []api.Status{api.StatusDenied, api.StatusRejected, api.StatusExpired, api.StatusCancelled, api.StatusStale}

// SpentBudget returns why the run can afford no step of that number at that time, whatever its tool, or nil.
func SpentBudget(run *models.Run, most policy.RunLimits, step int64, at models.Instant) *calls.Refusal {
	switch {
	case most.Steps != nil && step > *most.Steps:
		return Exhausted("steps", *most.Steps)
	case most.Tokens != nil && run.Tokens >= *most.Tokens:
		return Exhausted("tokens", *most.Tokens)
	case most.Cost != nil && float64(run.CostMicros) >= math.Round(*most.Cost*Micros):
		return Exhausted("cost", *most.Cost)
	case most.Seconds != nil && at.Sub(run.CreatedAt).Seconds() >= float64(*most.Seconds):
		return Exhausted("time", time.Duration(*most.Seconds)*time.Second)
	}
	return nil
}

// Exhausted is the refusal for a run that has reached the named limit.
func Exhausted[Limit int64 | float64 | time.Duration](name string, limit Limit) *calls.Refusal {
	return &calls.Refusal{Code: api.CodeBudgetExhausted, Reason: fmt.Sprintf("The run has used up its budget for %s, which is %v.", name, limit)}
}

// Used returns what a run has used of each budget.
func Used(run *models.Run, totals []models.RunTotal, now models.Instant) api.Budget {
	used := api.Budget{
		Steps: &run.Steps, Tokens: &run.Tokens, Cost: new(float64(run.CostMicros) / Micros), Calls: map[string]int64{},
		Seconds: new(int64(cmp.Or(run.StoppedAt, now).Sub(run.CreatedAt).Seconds())), Approvals: new(int64(0)),
	}
	for _, total := range totals {
		*used.Approvals += total.Parked
		if total.Calls > 0 {
			used.Calls[total.Tool] = total.Calls
		}
	}
	return used
}
