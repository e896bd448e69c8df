package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const withUpstream = `version: 1
upstreams: {up: {command: [server]}}
profiles: {support: {tools: ["up_*"], budget: {calls: {"up_l*": 2}}}}
tools:
  up_pay: {upstream: up, effects: [mutate], amount: args.amount, currency: USD, summary: "Pay {{ amount }}"}
  up_own: {effects: [read], http: {method: GET, url: "https://shop.example/own"}}
`

func offer(name, schema string) calls.Offer {
	return calls.Offer{Name: name, Schema: jsontext.Value(schema)}
}

func bound(t *testing.T, source string, more ...calls.Offer) *policy.Policy {
	t.Helper()
	p, err := load(t, source).Bind(map[string]calls.Catalogue{"up": append(more, offer("pay", `{"required":["amount"]}`), offer("late", "{}"))})
	testenv.Must(t, err)
	return p
}

func TestRulesAndBudgetsCoverAToolThatAppearsLater(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]policy.Decision{
		`{name: r, tools: [up_pay], decision: allow}`:                      policy.Ask,
		`{name: r, tools: [up_late], decision: allow}`:                     policy.Allow,
		`{name: r, tools: ["*_late"], decision: deny}`:                     policy.Deny,
		`{name: r, profiles: [support], decision: deny}`:                   policy.Deny,
		`{name: r, tools: [up_late], decision: ask, grant: {scope: tool}}`: policy.Ask,
	} {
		p := bound(t, withUpstream+rules(rule))
		assessment, err := p.Assess(t.Context(), propose(t, "up_late", "{}"), shop{})
		testenv.Must(t, err)
		verdict, call := decide(t, assessment, policy.Usage{}), assessment.Facts.Call
		testenv.Equal(t, fmt.Sprint(rule, verdict.Decision, verdict.Grant, call.ReadOnly, call.Source), fmt.Sprint(rule, want, calls.GrantOffer{}, false, "up_late"))
		testenv.Equal(t, p.RunLimits("support", api.Budget{}).Calls, map[string]int64{"up_late": 2})
	}
}

func TestOnlyAClassifiedToolHasAnAmount(t *testing.T) {
	t.Parallel()
	p := bound(t, withUpstream+rules(`{name: big, tools: [up_pay, "up_l*"], over: {window: 1h, amount: 5}, decision: deny}`))
	assessment, err := p.Assess(t.Context(), propose(t, "up_pay", `{"amount": 7}`), shop{})
	testenv.Must(t, err)
	testenv.Equal(t, fmt.Sprint(assessment.Facts.Summary, decide(t, assessment, policy.Usage{}).Decision), "Pay 7deny")
	_, err = p.Assess(t.Context(), propose(t, "up_pay", "{}"), shop{})
	refused(t, err, api.CodeInvalidArguments, "amount")
	_, err = p.Assess(t.Context(), propose(t, "up_late", "{}"), shop{})
	refused(t, err, api.CodePolicyError, "big", "lacks")
}

func TestNoOneIsToldOfAnUnusableToolThatNoProfileAsksFor(t *testing.T) {
	t.Parallel()
	const source = "version: 1\nupstreams: {up: {url: 'https://up.example'}}\nprofiles: {support: {tools: ['*'], deny_tools: [up_slow]}}"
	testenv.Equal(t, len(bound(t, source, calls.Offer{Name: "slow", Schema: jsontext.Value("{}"), NeedsTask: true}).Mismatches), 0)
}

func TestAnUnusableToolIsLeftOutWithItsReason(t *testing.T) {
	t.Parallel()
	for reason, offers := range map[string][]calls.Offer{
		"is taken":       {offer("own", "{}")},
		"letters":        {offer(strings.Repeat("n", 126), "{}"), offer("", "{}")},
		"also be named":  {offer("a/b", "{}"), offer("a b", "{}")},
		"as a task":      {{Name: "slow", Schema: jsontext.Value("{}"), NeedsTask: true}},
		"more than once": {offer("twin", "{}"), offer("twin", "{}")},
		"an object":      {offer("text", `{"type":"string"}`), offer("none", "null")},
		"cannot be used": {offer("far", `{"$ref":"https://shop.example/schema"}`)},
	} {
		p := bound(t, withUpstream, offers...)
		testenv.Contains(t, p.Mismatches.Error(), reason)
		testenv.Equal(t, p.Outline().Tools, []string{"up_late", "up_own", "up_pay"})
		_, remote := p.UpstreamOf("up_own")
		testenv.False(t, remote)
	}
}

func TestAToolIsUnavailableUntilItsUpstreamHasListed(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"up_pay", "up_absent"} {
		_, err := load(t, withUpstream).Assess(t.Context(), propose(t, tool, "{}"), shop{})
		_, unavailable := errors.AsType[*policy.UnavailableError](err)
		testenv.True(t, unavailable)
	}
	_, err := bound(t, withUpstream).Assess(t.Context(), propose(t, "up_absent", "{}"), shop{})
	refused(t, err, api.CodeToolNotAllowed)
}

func TestAFaultyUpstreamDoesNotLoad(t *testing.T) {
	t.Parallel()
	for text, cause := range map[string]string{
		`{a: {}}`: "either command or url",
		`{a: {url: "https://a.example", env: {A: b}}}`:                               "only with command",
		`{a: {url: "https://a.example/{{ args.a }}"}}`:                               "cannot hold an expression",
		`{a: {command: [x]}, a_b: {command: [x]}}`:                                   "overlaps",
		"{a: {command: [x]}}\ntools: {pay: {upstream: a, effects: [read]}}":          "is named a_",
		"{a: {command: [x]}}\ntools: {a_pay: {upstream: b, effects: [read]}}":        "no upstream is named",
		"{a: {command: [x]}}\n" + rules("{name: r, tools: [b_pay], decision: deny}"): "no tool matches",
	} {
		testenv.Contains(t, problemsOf(t, "version: 1\nupstreams: "+text).Error(), cause)
	}
}
