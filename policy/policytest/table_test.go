package policytest_test

import (
	"os"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/policytest"
)

func TestACasePassesOnlyIfThePolicySaysWhatItExpects(t *testing.T) {
	t.Parallel()
	const (
		pay    = "profile: clerk, tool: pay, "
		payee  = "targets: {payee: {currency: USD}}, "
		petty  = pay + payee + "arguments: {to: 1, amount: 0.1}, "
		iban   = pay + payee + "arguments: {to: 1, amount: 1, iban: DE02}, "
		bills  = pay + "arguments: {to: 1, amount: 1, bills: [a, b]}, targets: {payee: {currency: USD}, bills: "
		charge = "{id: ch_1, status: succeeded, captured: true, disputed: false, currency: USD, refundable: 20}"
		write  = "profile: clerk, tool: write_file, arguments: {path: a, content: b}, "
	)
	source, err := os.ReadFile("../testdata/authored.yaml")
	testenv.Must(t, err)
	p, err := policy.Load(source)
	testenv.Must(t, err)
	for text, fault := range map[string]string{
		petty + "expect: {decision: allow, rules: [petty], amount: 0.10, currency: usd}":                                                  "",
		petty + "earlier: {daily: 99.9, busy: 4}, expect: allow":                                                                          "",
		petty + "earlier: {daily: 99.91, busy: 5}, expect: {decision: ask, approvers: [{count: 2}, {group: Finance}]}":                    "",
		pay + payee + "arguments: {to: 9007199254740993, amount: 1}, expect: {decision: deny, message: Not them}":                         "",
		pay + payee + "arguments: {to: 9007199254740992, amount: 1}, expect: allow":                                                       "",
		bills + "[{late: false}, {late: true}]}, expect: {decision: deny, rules: [overdue, petty]}":                                       "",
		bills + "[{late: false}, not_found]}, expect: {decision: deny, code: target_not_found}":                                           "",
		iban + "hooks: {fraud: allow}, expect: allow":                                                                                     "",
		iban + "hooks: {fraud: {decision: deny, message: Stolen.}}, expect: {decision: deny, message: Stolen}":                            "",
		write + "targets: {file: {text: hello}}, expect: deny":                                                                            "",
		write + "targets: {file: not_found}, expect: ask":                                                                                 "",
		"profile: clerk, tool: gone, expect: {decision: deny, code: tool_not_allowed}":                                                    "",
		strings.Replace(petty, "clerk", "intern", 1) + "on_behalf_of: ' Bo@Example.com', untrusted: yes, expect: deny":                    "",
		"profile: clerk, tool: crm_find, expect: {decision: ask, rules: []}":                                                              "",
		"profile: clerk, tool: refund, arguments: {charge: ch_1}, targets: {charge: " + charge + "}, expect: {decision: ask, amount: 20}": "",
		petty + "expect: ask":                                                                   "decision: got allow, want ask",
		petty + "expect: {decision: allow, rules: []}":                                          `rules: got ["petty"], want []`,
		petty + "expect: {decision: allow, amount: 0.101}":                                      "amount: got 0.1, want 0.101",
		petty + "expect: {decision: allow, currency: EUR}":                                      "currency: got USD, want EUR",
		petty + "expect: {decision: allow, message: hi}":                                        `message: got "", want it to hold "hi"`,
		petty + "expect: {decision: allow, code: invalid_amount}":                               "code: got none, want invalid_amount",
		petty + "earlier: {busy: 5}, expect: {decision: ask, approvals: 2}":                     "approvals: got 1, want 2",
		petty + "earlier: {busy: 5}, expect: {decision: ask, in_order: true}":                   "in_order: got false, want true",
		petty + "earlier: {busy: 5}, expect: {decision: ask, escalate: {after: 2h, to: leads}}": "escalate: got none, want to leads after 2h",
		petty + "earlier: {busy: 5}, expect: {decision: ask, approvers: [{count: 1}]}":          "got 1 from finance, want 1 from any group",
		petty + "earlier: {dayly: 1}, expect: allow":                                            `did you mean "daily"`,
		petty + "earlier: {daily: 0.001}, expect: allow":                                        "finer than USD",
		petty + "earlier: {busy: 1.5}, expect: allow":                                           "whole number",
		petty + "hooks: {petty: deny}, expect: allow":                                           "no rule with a hook",
		pay + "arguments: {to: 1, amount: 1}, expect: deny":                                     "the target payee needs a fixture",
		pay + "targets: {paye: {}}, expect: deny":                                               `did you mean "payee"`,
		pay + payee + "arguments: {to: 1}, expect: deny":                                        "only because the policy failed",
		bills + "[{late: true}]}, expect: deny":                                                 "must be a list of 2",
		iban + "expect: {decision: deny, code: policy_error}":                                   "the hook of the rule fraud needs an answer",
		write + "expect: ask":                                                                   "the target file needs a fixture",
		write + "targets: {file: {txt: hello}}, expect: ask":                                    "the target file needs a fixture",
		"profile: clerc, tool: pay, expect: deny":                                               `did you mean "clerk"`,
		"profile: clerk, tool: pai, expect: deny":                                               `did you mean "pay"`,
	} {
		table, err := policytest.Load([]byte("cases:\n  - {name: one, " + text + "}"))
		testenv.Must(t, err)
		results, _ := policytest.Run(t.Context(), p, table)
		if got := strings.Join(results[0].Faults, "\n"); (got == "") != (fault == "") || !strings.Contains(got, fault) {
			t.Errorf("%s\ngot %q, want %q", text, got, fault)
		}
	}
}

func TestATableIsReadStrictly(t *testing.T) {
	t.Parallel()
	const start = "cases:\n  - name: a\n    profile: p\n    tool: t\n    "
	for text, want := range map[string]string{
		"":                                 "line 1: cases: is required",
		"policy:\u00a0a.yaml\n\ncases: []": "no-break space",
		"cases: []":                        "line 1: cases: must not be empty",
		"cases:\n  -\n":                    "is required",
		start:                              "line 2: cases[0].expect: is required",
		start + "expect:":                  "line 5: cases[0].expect: has no value",
		start + "expect: {}":               "line 5: cases[0].expect.decision: is required",
		start + "expect: alow":             `line 5: cases[0].expect: unknown value "alow"; did you mean "allow"?`,
		start + "expect: {rule: [a]}":      `unknown key "rule"`,
		start + "expect: {message: ''}":    "message: must not be empty",
		start + "expect: {code: paused}":   `unknown value "paused"`,
		start + "expect: {approvals: 1}":   "applies only with `decision: ask`",
		start + "expect: {amount: '1,5'}":  `"1,5" is not valid`,
		start + "arguments: [1]":           "line 5: cases[0].arguments: must be a mapping",
		start + "targets:\n      order:":   "line 6: cases[0].targets.order: has no value",
		start + "expect: ask\n  - name: a": `line 6: cases[1]: another case is named "a"`,
	} {
		if _, err := policytest.Load([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
