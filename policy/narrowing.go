package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twokey/twokey/api"
)

// maxNarrowedTools bounds the patterns that every action of a run is held against.
const maxNarrowedTools = 200

// CheckNarrowing returns a problem unless the narrowing only takes from the profile. Safety does
// not rest on it: a narrowing is always applied on top of the profile as it then is.
func (p *Policy) CheckNarrowing(profileName string, n api.Narrowing) error {
	profile := p.profiles[profileName]
	if profile == nil {
		return api.Problemf(api.ProblemForbidden, "The policy has no profile named %q, so this agent has no tools.", profileName)
	}
	if len(n.Tools) > maxNarrowedTools {
		return api.Problemf(api.ProblemInvalidRequest, "tools may have at most %d entries.", maxNarrowedTools)
	}
	for _, pattern := range n.Tools {
		if !slices.ContainsFunc(p.tools, func(t *tool) bool { return profile.admits(t) && matchesAny([]string{pattern}, t.name) }) {
			return widens("This agent has no tool that matches %q.", pattern)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.Effects)) {
		switch decision := decisionNamed(n.Effects[name]); {
		case !slices.Contains(effectNames, name) || decision == 0:
			return api.Problemf(api.ProblemInvalidRequest, "effects maps read, write, network or mutate to allow, ask or deny.")
		case decision < profile.effects[effect(name)]:
			return widens("The profile says %s for the effect %s.", profile.effects[effect(name)], name)
		}
	}
	most, own := profile.limits, n.Budget
	faults := []error{
		within("steps", own.Steps, most.Steps), within("tokens", own.Tokens, most.Tokens), within("cost", own.Cost, most.Cost),
		within("seconds", own.Seconds, most.Seconds), within("approvals", own.Approvals, most.Approvals), within("repeats", own.Repeats, most.Repeats),
	}
	for _, name := range slices.Sorted(maps.Keys(own.Calls)) {
		if t := p.tool(name); t == nil || !profile.admits(t) {
			return widens("This agent has no tool named %q.", name)
		}
		faults = append(faults, within("calls."+name, new(own.Calls[name]), new(cmp.Or(most.Calls[name], maxBudget))))
	}
	return cmp.Or(faults...)
}

func within[Number int64 | float64](name string, own, most *Number) error {
	switch {
	case own == nil:
	case *own < 0 || *own > maxBudget:
		return api.Problemf(api.ProblemInvalidRequest, "budget.%s must be from 0 to %d.", name, maxBudget)
	case most != nil && *own > *most:
		return widens("The profile limits %s to %v.", name, *most)
	}
	return nil
}

func widens(format string, args ...any) error {
	return api.Problemf(api.ProblemWidensProfile, "A run can only narrow its profile. "+format, args...)
}

// narrowed returns the least strict decision that a run leaves for a tool.
func narrowed(n api.Narrowing, t *tool) Decision {
	if n.Tools != nil && !matchesAny(n.Tools, t.name) {
		return Deny
	}
	floor := Allow
	for _, e := range t.effects {
		floor = max(floor, decisionNamed(n.Effects[string(e)]))
	}
	return floor
}
