package policy_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const allowAct = "{name: fine, tools: [act], decision: allow}"

func withProfile(effects, profile string) string {
	return fmt.Sprintf(`version: 1
tools:
  act: {effects: %s, http: {method: POST, url: "https://shop.example/act"}}
profiles:
  support: %s
  other: {tools: [act]}
`, effects, profile)
}

func TestNoRuleAdmitsAToolThatTheProfileRefuses(t *testing.T) {
	t.Parallel()
	for _, profile := range []string{
		"", "{}", "{tools: []}", "{tools: [ac]}",
		"{tools: [act], deny_tools: ['a*']}",
		"{tools: ['*'], effects: {network: deny}}",
	} {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			source := withProfile("[read, network]", profile) + rules(allowAct)
			_, err := try(t, source, "{}", nil)
			refused(t, err, api.CodeToolNotAllowed, `no tool named "act"`)
			testenv.Equal(t, load(t, source).Tools("support", api.Narrowing{}), nil)
		})
	}
}

func TestWhatThePolicyDoesNotKnowIsDenied(t *testing.T) {
	t.Parallel()
	_, err := new(policy.Policy).Assess(t.Context(), propose(t, "act", "{}"), nil)
	refused(t, err, api.CodeToolNotAllowed, "twokey init")
	_, err = try(t, "version: 1", "{}", nil)
	refused(t, err, api.CodeToolNotAllowed, `no profile named "support"`)
	_, err = try(t, testdata(t, "shop.yaml"), "{}", nil)
	refused(t, err, api.CodeToolNotAllowed, `no tool named "act"`)
}

func TestTheStrictestEffectDecidesWhereNoRuleMatches(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		effects, overrides string
		decision           policy.Decision
		readOnly           bool
	}{
		{"[read]", "{}", policy.Allow, true},
		{"[network]", "{}", policy.Ask, true},
		{"[write]", "{}", policy.Ask, false},
		{"[mutate]", "{}", policy.Ask, false},
		{"[mutate, read]", "{}", policy.Ask, false},
		{"[read]", "{read: ask}", policy.Ask, true},
		{"[read, write]", "{write: allow, mutate: deny}", policy.Allow, false},
	} {
		t.Run(c.effects+c.overrides, func(t *testing.T) {
			t.Parallel()
			source := withProfile(c.effects, "{tools: [act], effects: "+c.overrides+"}") + rules("{name: never, when: 'false', decision: deny}")
			assessment := assess(t, source, "{}", nil)
			testenv.Equal(t, assessment.Facts.Call.ReadOnly, c.readOnly)
			testenv.Equal(t, decide(t, assessment, policy.Usage{}), policy.Verdict{
				Decision: c.decision, Requirement: dualcontrol.OneReviewer(), Expires: 24 * time.Hour, RunWithin: 15 * time.Minute,
			})
		})
	}
}

func TestTheStrictestMatchingRuleWinsInAnyOrder(t *testing.T) {
	t.Parallel()
	const ask, deny = "{name: look, decision: ask}", "{name: stop, decision: deny}"
	for name, c := range map[string]struct {
		rules []string
		want  policy.Decision
	}{
		"allow beats the effect":     {[]string{allowAct}, policy.Allow},
		"ask beats allow":            {[]string{allowAct, ask}, policy.Ask},
		"deny beats both":            {[]string{allowAct, ask, deny}, policy.Deny},
		"another profile's is idle":  {[]string{allowAct, "{name: stop, profiles: [other], decision: deny}"}, policy.Allow},
		"this profile's counts":      {[]string{allowAct, "{name: stop, profiles: [support], decision: deny}"}, policy.Deny},
		"a pattern selects the tool": {[]string{allowAct, "{name: stop, tools: ['a*'], decision: deny}"}, policy.Deny},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for range 2 {
				source := withProfile("[mutate]", "{tools: [act]}") + rules(c.rules...)
				testenv.Equal(t, decide(t, assess(t, source, "{}", nil), policy.Usage{}).Decision, c.want)
				slices.Reverse(c.rules)
			}
		})
	}
}

func TestOnlyDecidingRulesGiveReasons(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules(allowAct, "{name: stop, decision: deny, message: 'Not for {{ agent }}.'}")
	verdict := decide(t, assess(t, source, "{}", nil), policy.Usage{})
	testenv.Equal(t, verdict.Rules, []string{"fine", "stop"})
	testenv.Equal(t, verdict.Reasons, []calls.Reason{{Rule: "stop", Message: "Not for bot."}})
}

func TestARuleThatCannotBeEvaluatedBeatsABroaderAllow(t *testing.T) {
	t.Parallel()
	for rule, cause := range map[string]string{
		"when: args.absent > 5":                          "no such key: absent",
		"when: args.text > 5":                            "cannot apply > to a string and a number",
		"when: args.text":                                "not true or false",
		"message: '{{ args.absent }}'":                   "no such key: absent",
		"over: {per: args.absent, window: 1h, count: 1}": "no such key: absent",
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			_, err := try(t, oneTool()+rules(allowAct, "{name: look, decision: ask, "+rule+"}"), `{"text":"9"}`, nil)
			refused(t, err, api.CodePolicyError, "rules.look", "line 10", cause)
		})
	}
}

func TestAskRulesAreJoined(t *testing.T) {
	t.Parallel()
	source := oneTool() + "review: {expires: 2h}\n" + rules(
		"{name: plain, decision: ask}",
		"{name: teams, decision: ask, expires: 3h, approvers: [{group: Finance, count: 2}, {group: legal}, {count: 1}]}",
		"{name: idle, decision: ask, expires: 1m, when: 'false'}")
	verdict := decide(t, assess(t, source, "{}", nil), policy.Usage{})
	testenv.Equal(t, verdict.Expires, 2*time.Hour)
	testenv.Equal(t, verdict.Requirement, dualcontrol.Requirement{Rules: []dualcontrol.Rule{
		{Name: "plain", Seats: []string{""}},
		{Name: "teams", Seats: []string{"finance", "finance", "legal", ""}},
	}})
}

func TestARuleMayAllowLongerThanTheDefaultExpiry(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules("{name: slow, decision: ask, expires: 3d}")
	testenv.Equal(t, decide(t, assess(t, source, "{}", nil), policy.Usage{}).Expires, 72*time.Hour)
}

func TestSelfApprovalNeedsEveryMatchingAskRule(t *testing.T) {
	t.Parallel()
	const own = "{name: own, decision: ask, self_approval: true, when: args.own}"
	for name, c := range map[string]struct {
		other, arguments string
		want             bool
	}{
		"the only ask rule":  {allowAct, `{"own":true}`, true},
		"both rules say so":  {"{name: b, decision: ask, self_approval: true}", `{"own":true}`, true},
		"one rule is silent": {"{name: b, decision: ask}", `{"own":true}`, false},
		"no ask rule":        {allowAct, `{"own":false}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			verdict := decide(t, assess(t, oneTool()+rules(own, c.other), c.arguments, nil), policy.Usage{})
			testenv.Equal(t, verdict.Requirement.SelfApproval, c.want)
		})
	}
}
