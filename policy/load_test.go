package policy_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

// faultAt demands that the file has a problem with this cause, on this line.
func faultAt(t *testing.T, source string, line int, cause string) {
	t.Helper()
	problems := problemsOf(t, source)
	for _, problem := range problems {
		if problem.Line == line && strings.Contains(problem.Cause, cause) {
			return
		}
	}
	t.Fatalf("want %q on line %d, got:\n%v", cause, line, problems)
}

func TestOneSlipInAGoodFileIsOneProblemOnItsLine(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ good, bad, cause string }{
		{"version: 1", "version: 2", `version: unknown value "2"`},
		{"run_within: 15m", "run_within: 15", "must be a length of time"},
		{"allow_tokens: false", "allow_tokens: maybe", "must be true or false"},
		{"effects: [mutate]", "effects: [mutat]", `did you mean "mutate"?`},
		{"effects: [mutate]", "effects: []", "must not be empty"},
		{"effects: [mutate]", "effects: mutate", "must be a list"},
		{"irreversible: true", "irreversable: true", `unknown key "irreversable"; did you mean "irreversible"?`},
		{"exclusiveMinimum: 0", "exclusiveMinimun: 0", `unknown JSON Schema keyword "exclusiveMinimun"`},
		{"exclusiveMinimum: 0", "exclusiveMinimum: none", "amount.exclusiveMinimum: got string, want number"},
		{"type: number", "type: float", "amount.type: value must be one of"},
		{"required: [order_id, amount]", "required: amount", "schema.required: got string, want array"},
		{"watch: [status, refunded, payment.id]", "watch:", "write [] to watch nothing"},
		{"currency: targets.order.currency", "currency: ABC", "not an ISO 4217 currency"},
		{"currency: targets.order.currency", "currency: targets.ordr.currency", "uses targets.ordr, which the tool refund_order lacks"},
		{"A refund is final.", "Paid to {{ args.order_id", "never closed"},
		{"A refund is final.", "{{ args.order_id }}", "put quotes around"},
		{"A refund is final.", "{{ args.order_id }} is final", "put quotes around"},
		{"A refund is final.", "Careful: final", "put quotes around"},
		{"method: POST", "method: SEND", `unknown value "SEND"`},
		{"timeout: 30s", "timeout: 1h", "must be at most 15m"},
		{"timeout: 30s", "timeout: 1ns", "must be a length of time"},
		{"      timeout: 30s", "\ttimeout: 30s", "indented with a tab"},
		{"idempotent: true", "timeout: 5s", `"timeout"`},
		{"if_match: order", "if_match: invoice", `no target named "invoice"`},
		{`"get_*"`, `*_order`, "put quotes around text that starts with *"},
		{"mutate: ask}", "mutate: never}", `unknown value "never"`},
		{"mutate: ask}", "read: ask}", `"read"`},
		{"tools: [refund_order]", "tools: [refund_ordr]", `no tool matches "refund_ordr"; did you mean "refund_order"?`},
		{"tools: [refund_order]", "tools: []", "must not be empty"},
		{"amount <= 100", "amount <=", "Syntax error"},
		{"amount <= 100", "amout <= 100", "undeclared reference to 'amout'"},
		{"amount <= 100", "item > 1", "item exists only in a target that has `each`"},
		{"amount <= 100", "vars.limit > 1", "uses vars.limit, which the tool refund_order lacks"},
		{"amount <= 100", "targets[args.x].ok", "must be followed by a name"},
		{`currency == "USD" && amount <= 100`, "currency", "not true or false"},
		{`currency == "USD" && amount <= 100`, "", "has no value"},
		{`currency == "USD" && amount <= 100`, "!has(args.x)", "put quotes around"},
		{`currency == "USD" && amount <= 100`, "amount > 1 ? true : false", "put quotes around"},
		{"decision: allow", "decision: alow", `did you mean "allow"?`},
		{"approvers: [{group: s", "aprovers: [{group: s", `unknown key "aprovers"; did you mean "approvers"?`},
		{"finance, count: 1", "finance, count: 0", "rules.large-refund.approvers[1].count: must be a whole number from 1 to 20, not 0"},
		{"finance, count: 1", "finance, count: 1.5", "must be a whole number"},
		{"finance, count: 1", "finance, count: 20", "at most 20 seats"},
		{"group: finance", "group: ''", "is not valid"},
		{"expires: 4h", "expires: 0s", "above zero"},
		{"expires: 4h", "self_approval: true", "only a rule with one seat"},
		{"name: split-refunds", "name: small-refund", "another rule has this name"},
		{"amount: 100}", "count: 0}", "must be a whole number"},
		{"amount: 100}", "amount: -1}", "is not valid"},
		{"amount: 100}", "amount: 100, count: 1}", "needs either amount or count"},
		{"window: 24h, ", "", "window: is required"},
		{"approvers: [{count: 1}]", "approvers: []", "must not be empty"},
		{"approvers: [{count: 1}]", "approvers:", "must not be empty"},
		{"approvers: [{count: 1}]", "approvers: [null]", "has no value"},
		{"approvers: [{count: 1}]", "approvers: [finance]", "must be a mapping"},
		{"approvers: [{count: 1}]", "profiles: [sales]", `no profile is named "sales"`},
	} {
		t.Run(c.bad, func(t *testing.T) {
			t.Parallel()
			before, after, found := strings.Cut(testdata(t, "shop.yaml"), c.good)
			testenv.True(t, found)
			for _, ending := range []string{"\n", "\r\n"} {
				source := strings.ReplaceAll(before+c.bad+after, "\n", ending)
				faultAt(t, source, 1+strings.Count(before, "\n"), c.cause)
				if problems := problemsOf(t, source); len(problems) > 1 {
					t.Fatalf("want one problem, got:\n%v", problems)
				}
			}
		})
	}
}

func TestFaultyToolsAreRefused(t *testing.T) {
	t.Parallel()
	const address = `url: "https://shop.example/`
	for _, c := range []struct{ keys, cause string }{
		{"amount: args.x", "amount and currency go together"},
		{"summary: '{{ amount }}'", "uses amount, which the tool act lacks"},
		{"let: {a: '{{1'}", "Syntax error"},
		{"let: {a: vars.a}", "uses vars.a, which is not defined before it"},
		{"let: {a: vars.b, b: '1'}", "uses vars.b, which is not defined before it"},
		{"let: [{a: '1'}, {a: '2'}]", "another value has this name"},
		{"let: {a-b: '1'}", "this name is not valid"},
		{"amount: amount + 1\ncurrency: USD", "uses amount, which it is needed to work out"},
		{"amount: vars.a\ncurrency: USD\nlet: {a: amount}", "uses amount, which it is needed to work out"},
		{"currency: \"amount > 1 ? 'USD' : 'EUR'\"\namount: 1", "uses amount, which it is needed to work out"},
		{"currency: currency\namount: 1", "uses currency, which it is needed to work out"},
		{"targets: [{name: a, " + address + `{{ targets.a.id }}"}]`, "uses targets.a, which has not been read yet"},
		{"targets: [{name: a, " + address + `{{ amount }}"}]` + "\namount: targets.a.x\ncurrency: USD", "has not been read yet"},
		{"targets: [{name: a, " + address + `", key: "{{ targets.b.id }}"}, {name: b, ` + address + `"}]`, "uses targets.b, which has not"},
		{"targets: [{name: a, each: args.x, " + address + `", key: "{{ targets.a.id + vars.n }}"}]` + "\nlet: {n: size(targets.a)}", "uses targets.a, which has not"},
		{"targets: [{name: a, " + address + `"}, {name: a, ` + address + `"}]`, "another target has this name"},
		{"http: {method: PUT, if_match: a, " + address + "\"}\ntargets: [{name: a, each: args.x, " + address + `"}]`, "no one ETag"},
		{"http: {method: GET, body: args, " + address + `"}`, "a GET request has no body"},
		{"http: {method: GET, headers: {host: x}, " + address + `"}`, "Twokey sets this header itself"},
		{"http: {method: GET, headers: {a: x, A: y}, " + address + `"}`, "appears twice"},
		{`http: {method: GET, headers: {a: "x\ny"}, ` + address + `"}`, "must be one line"},
		{"http: {method: GET, " + address + `${1}"}`, "a secret is written ${NAME}"},
		{"http: {method: GET, " + address + `#a"}`, "write # as %23"},
		{"http: {method: GET, " + address + `a/../b"}`, "without . or .."},
		{"http: {method: GET, url: shop.example/a}", "starts with http://"},
		{"http: {method: GET, url: 'https://ann:pw@shop.example/'}", "Authorization header"},
		{"http: {method: GET}", "http.url: is required"},
		{"schema: {$ref: 'https://shop.example/schema.json'}", "schema.json"},
		{"schema: {properties: {a: {pattern: '('}}}", "regex"},
		{"schema: [a]", "want boolean or object"},
	} {
		t.Run(c.keys, func(t *testing.T) {
			t.Parallel()
			faultAt(t, oneTool(c.keys), 6, c.cause)
		})
	}
}

func TestARuleMustSuitEveryToolThatItCovers(t *testing.T) {
	t.Parallel()
	line := 1 + strings.Count(testdata(t, "shop.yaml"), "\n")
	for keys, cause := range map[string]string{
		"decision: allow":                                          "an allow rule must list its tools",
		"decision: deny, approvers: [{count: 1}]":                  "applies only with `decision: ask`",
		"decision: ask, when: amount > 1":                          "uses amount, which the tool get_order lacks",
		"decision: ask, tools: ['*_order'], when: currency != ''":  "uses currency, which the tool get_order lacks",
		"decision: ask, when: has(targets.order.id)":               "uses targets.order, which the tool get_order lacks",
		"decision: ask, message: '{{ targets.order.id }}'":         "uses targets.order, which the tool get_order lacks",
		"decision: ask, over: {window: 1h, amount: 5}":             "limits the amount, which the tool get_order lacks",
		"decision: ask, over: {per: vars.x, window: 1h, count: 5}": "uses vars.x, which the tool get_order lacks",
		"tools: [get_order]":                                       "decision: is required",
	} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			faultAt(t, testdata(t, "shop.yaml")+"  - {name: extra, "+keys+"}\n", line, cause)
		})
	}
}

func TestEveryProblemIsReportedInLineOrder(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, problemsOf(t, "rules: [{name: a}]\nreview: {expire: 1h}\nversion: 1\ntool: {}\n").Error(),
		`line 1: rules.a.decision: is required
line 2: review: unknown key "expire"; did you mean "expires"?
line 4: unknown key "tool"; did you mean "tools"?`)
}

func TestLikelyMistakesLoadWithAWarning(t *testing.T) {
	t.Parallel()
	source := withProfile("[mutate]", "{tools: [act], deny_tools: [acts]}") +
		rules("{name: up-to, tools: [act], decision: allow, over: {window: 1h, count: 5}}")
	testenv.Equal(t, load(t, source).Warnings, policy.Problems{
		{Line: 5, Cause: `profiles.support.deny_tools[0]: no tool matches "acts"; did you mean "act"?`},
		{Line: 8, Cause: "rules.up-to.over: this allows only what exceeds the limit; to set a ceiling, use ask or deny"},
	})
}
