package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const (
	defaultRunsPerHour    = 60
	defaultAfterRejection = 15 * time.Minute
	maxBudget             = 1_000_000_000_000
)

// RunLimits is what holds a run in check.
type RunLimits struct {
	api.Budget
	// RunsPerHour is how many runs an agent may open. It is zero unless the
	// profile has a budget, and then every action must name a run.
	RunsPerHour int
	// AfterRejection is how long a run may not repeat a call that a reviewer rejected.
	AfterRejection time.Duration
}

// RunLimits returns the tighter of each of the profile's limits and a run's own.
func (p *Policy) RunLimits(profileName string, own api.Budget) RunLimits {
	var limits RunLimits
	if profile := p.profiles[profileName]; profile != nil {
		limits = profile.limits
	}
	calls := map[string]int64{}
	maps.Copy(calls, limits.Calls)
	for name, most := range own.Calls {
		tighten(calls, name, most)
	}
	limits.Budget = api.Budget{
		Steps: least(limits.Steps, own.Steps), Calls: calls, Tokens: least(limits.Tokens, own.Tokens), Cost: least(limits.Cost, own.Cost),
		Seconds: least(limits.Seconds, own.Seconds), Approvals: least(limits.Approvals, own.Approvals), Repeats: least(limits.Repeats, own.Repeats),
	}
	return limits
}

func least[Number cmp.Ordered](a, b *Number) *Number {
	if a == nil || (b != nil && *b < *a) {
		return b
	}
	return a
}

func tighten(calls map[string]int64, toolName string, most int64) {
	if earlier, limited := calls[toolName]; !limited || most < earlier {
		calls[toolName] = most
	}
}

func (p *Policy) loadRunLimits(profile yamltree.Field) RunLimits {
	limits := RunLimits{AfterRejection: profile.Get("after_rejection").Duration(defaultAfterRejection, longestWait)}
	f := profile.Get("budget").Only("steps", "calls", "tokens", "cost", "time", "approvals", "repeats", "runs_per_hour")
	if !f.Present() {
		return limits
	}
	if len(f.Keys()) == 0 {
		f.Fail("must not be empty")
	}
	limits.RunsPerHour = f.Get("runs_per_hour").Count(defaultRunsPerHour, maxOverCount)
	limits.Budget = api.Budget{
		Steps: loadLimit(f.Get("steps")), Tokens: loadLimit(f.Get("tokens")),
		Approvals: loadLimit(f.Get("approvals")), Repeats: loadLimit(f.Get("repeats")), Calls: map[string]int64{},
	}
	if cost := f.Get("cost").Decimal(); cost != nil {
		most, _ := cost.Float64()
		if limits.Cost = &most; most <= 0 || most > maxBudget {
			f.Get("cost").Fail("must be above zero, and at most %d", maxBudget)
		}
	}
	if length := f.Get("time").Duration(0, longestWait); length != 0 {
		limits.Seconds = new(int64((length + time.Second - 1) / time.Second))
	}
	for _, pattern := range f.Get("calls").Keys() {
		entry := f.Get("calls").Get(pattern)
		most := int64(entry.Count(1, maxBudget))
		for _, name := range p.toolsNamed(pattern, entry) {
			tighten(limits.Calls, name, most)
		}
	}
	return limits
}

// loadLimit reads a count that may be left out.
func loadLimit(f yamltree.Field) *int64 {
	if !f.Present() {
		return nil
	}
	return new(int64(f.Count(1, maxBudget)))
}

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
		case decision < profile.effects[calls.Effect(name)]:
			return widens("The profile says %s for the effect %s.", profile.effects[calls.Effect(name)], name)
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
