package policy_test

import (
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func TestARunsLimitsAreTheTighterOfItsOwnAndItsProfiles(t *testing.T) {
	t.Parallel()
	p := load(t, `
version: 1
files: {}
profiles:
  support:
    tools: ["*"]
    budget: {steps: 10, tokens: "500", cost: 2.50, time: 1h30m, calls: {"*_file": 5, write_file: 2}}`)
	got := p.RunLimits("support", api.Budget{Steps: new(int64(99)), Tokens: new(int64(0)), Calls: map[string]int64{"read_file": 1, "write_file": 9}})
	testenv.Equal(t, got, policy.RunLimits{RunsPerHour: 60, AfterRejection: 15 * time.Minute, Budget: api.Budget{
		Steps: new(int64(10)), Tokens: new(int64(0)), Cost: new(2.5), Seconds: new(int64(5400)),
		Calls: map[string]int64{"read_file": 1, "write_file": 2, "delete_file": 5},
	}})
	testenv.Equal(t, p.RunLimits("support", api.Budget{}).Calls["read_file"], 5)
}

func TestTheNarrowestAndShortestGrantIsOfferedWhateverTheRulesOrder(t *testing.T) {
	t.Parallel()
	const wide = "{name: wide, decision: ask, grant: {scope: tool, expires: 2s}}"
	for other, want := range map[string]calls.GrantOffer{
		"{name: other, decision: ask}":                                    {},
		"{name: other, decision: ask, grant: {scope: call, expires: 3s}}": {Scope: api.GrantCall, ExpiresMillis: 2000},
		"{name: other, decision: ask, grant: {scope: tool, expires: 1s}}": {Scope: api.GrantTool, ExpiresMillis: 1000},
	} {
		for _, ordered := range []string{rules(wide, other), rules(other, wide)} {
			testenv.Equal(t, decide(t, assess(t, oneTool()+ordered, "{}", nil), policy.Usage{}).Grant, want)
		}
	}
}

func TestFaultyBudgetsAndGrantsAreRefusedAtLoad(t *testing.T) {
	t.Parallel()
	profile := func(keys string) string { return "version: 1\nfiles: {}\nprofiles: {support: {" + keys + "}}\n" }
	const offer = "{name: r, tools: [act], decision: ask, grant: {scope: tool}"
	for cause, source := range map[string]string{
		"budget: must not be empty":     profile("budget: {}"),
		`did you mean "steps"`:          profile("budget: {step: 1}"),
		"steps: must be a whole number": profile("budget: {steps: 0}"),
		"cost: must be above zero":      profile("budget: {cost: 0}"),
		`"$5" is not valid`:             profile("budget: {cost: $5}"),
		`no tool matches "read"`:        profile("budget: {calls: {read: 1}}"),
		"calls: must be a mapping":      profile("budget: {calls: 5}"),
		"act, which is irreversible":    oneTool("irreversible: true") + rules(offer+"}"),
		"act, which moves money":        oneTool("amount: args.n", "currency: USD") + rules(offer+"}"),
		"more than one person":          oneTool() + rules(offer+", approvers: [{count: 2}]}"),
		"delete_file, which is":         profile(`tools: ["*"]`) + rules("{name: r, decision: ask, grant: {scope: call}}"),
		"scope: is required":            oneTool() + rules("{name: r, decision: ask, grant: {}}"),
		"only with `decision: ask`":     oneTool() + rules("{name: r, decision: deny, grant: {scope: call}}"),
		"Twokey's own":                  oneTool() + rules("{name: 'screen:ssn', decision: ask}"),
		"has another of that name":      profile("") + "tools: {read_file: {effects: [read], http: {method: GET, url: 'https://a.example/'}}}",
	} {
		testenv.Contains(t, problemsOf(t, source).Error(), cause)
	}
}
