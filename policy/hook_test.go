package policy_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const hookRule = "{name: risk, hook: {url: 'https://shop.example/hook'}, message: Risk objects., approvers: [{group: finance}]}"

func TestHookOnlyTightens(t *testing.T) {
	t.Parallel()
	decisions := []policy.Decision{policy.Allow, policy.Ask, policy.Deny}
	for _, answer := range decisions {
		hook := shop{"/hook": `{"decision": "` + answer.String() + `"}`}
		for _, other := range decisions {
			source := oneTool() + rules(hookRule, "{name: other, tools: [act], decision: "+other.String()+"}")
			testenv.Equal(t, decide(t, assess(t, source, `{}`, hook), policy.Usage{}).Decision, max(answer, other))
		}
		// With no other rule, the profile asks.
		testenv.Equal(t, decide(t, assess(t, oneTool()+rules(hookRule), `{}`, hook), policy.Usage{}).Decision, max(answer, policy.Ask))
	}
}

func TestHookAsksItsRulesApproversWithOneShortLine(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]string{
		``:                       "Risk objects.",
		`New\u0000\n customer.`:  "New customer.",
		strings.Repeat("é", 501): strings.Repeat("é", 499) + "…",
	} {
		hook := shop{"/hook": `{"decision": "ask", "message": "` + message + `"}`}
		verdict := decide(t, assess(t, oneTool()+rules(hookRule), `{}`, hook), policy.Usage{})
		testenv.Equal(t, verdict.Reasons, []calls.Reason{{Rule: "risk", Message: want}})
		testenv.Equal(t, verdict.Requirement.Rules[0].Seats, []string{"finance"})
	}
}

func TestHookIsToldTheActionWhenItsRuleApplies(t *testing.T) {
	t.Parallel()
	p := load(t, oneTool("amount: args.n", "currency: USD", "summary: Pay")+rules(
		"{name: risk, when: amount > 1, hook: {url: 'https://risk.example/{{ tool }}', headers: {Authorization: '${KEY}'}}}"))
	var asked []calls.Request
	for _, arguments := range []string{`{"n": 1}`, `{"n": 2}`} {
		proposal := propose(t, "act", arguments)
		proposal.Reason, proposal.Untrusted = "owed", true
		_, err := p.Assess(t.Context(), proposal, reads(func(request calls.Request) (calls.Document, error) {
			asked = append(asked, request)
			return calls.Document{Body: []byte(`{"decision":"allow"}`)}, nil
		}))
		testenv.Must(t, err)
	}
	testenv.Equal(t, asked, []calls.Request{{
		Method: http.MethodPost, URL: calls.Text{{Literal: "https://risk.example/act"}},
		Headers: map[string]calls.Text{"Authorization": {{Secret: "KEY"}}},
		Body: []byte(`{"agent":"bot","amount":{"currency":"USD","minor":200},"arguments":{"n":2},"on_behalf_of":"ann@example.com",` +
			`"profile":"support","reason":"owed","rule":"risk","run":"ticket-7","summary":"Pay","tool":"act","untrusted":true}`),
	}})
}

func TestHookWithoutAClearAnswerDenies(t *testing.T) {
	t.Parallel()
	hooks := []shop{{}}
	for _, body := range []string{
		`allow`, `"allow"`, `null`, `{}`, `{"decision": "ALLOW"}`, `{"decision": true}`,
		`{"decision": "allow", "message": 1}`, `{"decision": "allow", "error": "no data"}`,
	} {
		hooks = append(hooks, shop{"/hook": body})
	}
	for _, hook := range hooks {
		_, err := try(t, oneTool()+rules(hookRule), `{}`, hook)
		refused(t, err, api.CodePolicyError, "the rule risk")
		testenv.Lacks(t, err.Error(), "shop.example")
	}
}

func TestPreviewLeavesTheHookToAWorker(t *testing.T) {
	t.Parallel()
	_, err := load(t, oneTool()+rules(hookRule)).Assess(t.Context(), propose(t, "act", `{}`), policy.Recall{})
	_, unavailable := errors.AsType[*policy.UnavailableError](err)
	testenv.True(t, unavailable)
}

func TestFaultyHookDoesNotLoad(t *testing.T) {
	t.Parallel()
	for keys, cause := range map[string]string{
		"hook: {}":                                          "url: is required",
		"hook: {url: 'ftp://a.example'}":                    "must be a URL",
		"hook: {url: '${U}', timeout: 11s}":                 "must be at most 10s",
		"hook: {url: '${U}', method: GET}":                  `unknown key "method"`,
		"hook: {url: '${U}'}, decision: ask":                "takes neither decision",
		"hook: {url: '${U}/{{ vars.x }}'}":                  "uses vars.x, which the tool act lacks",
		"hook: {url: '${U}', headers: {A: '{{ amount }}'}}": "uses amount, which the tool act lacks",
	} {
		testenv.Contains(t, problemsOf(t, oneTool()+rules("{name: risk, "+keys+"}")).Error(), cause)
	}
}
