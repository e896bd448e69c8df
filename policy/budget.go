package policy

import (
	"cmp"
	"maps"
	"time"

	"github.com/twokey/twokey/api"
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

// Writers names the tools that change something.
func (p *Policy) Writers() []string {
	var writers []string
	for _, t := range p.tools {
		if !t.readOnly() {
			writers = append(writers, t.name)
		}
	}
	return writers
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

func (p *Policy) loadRunLimits(profile field) RunLimits {
	limits := RunLimits{AfterRejection: profile.get("after_rejection").duration(defaultAfterRejection, longestWait)}
	f := profile.get("budget").only("steps", "calls", "tokens", "cost", "time", "approvals", "repeats", "runs_per_hour")
	if !f.present() {
		return limits
	}
	if len(f.keys()) == 0 {
		f.fail("must not be empty")
	}
	limits.RunsPerHour = f.get("runs_per_hour").count(defaultRunsPerHour, maxOverCount)
	limits.Budget = api.Budget{
		Steps: f.get("steps").limit(), Tokens: f.get("tokens").limit(),
		Approvals: f.get("approvals").limit(), Repeats: f.get("repeats").limit(), Calls: map[string]int64{},
	}
	if cost := f.get("cost").decimal(); cost != nil {
		most, _ := cost.Float64()
		if limits.Cost = &most; most <= 0 || most > maxBudget {
			f.get("cost").fail("must be above zero, and at most %d", maxBudget)
		}
	}
	if length := f.get("time").duration(0, longestWait); length != 0 {
		limits.Seconds = new(int64((length + time.Second - 1) / time.Second))
	}
	for _, pattern := range f.get("calls").keys() {
		entry := f.get("calls").get(pattern)
		most := int64(entry.count(1, maxBudget))
		for _, name := range p.toolsNamed(pattern, entry) {
			tighten(limits.Calls, name, most)
		}
	}
	return limits
}
