package e2e

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func TestPolicyTestsAndHookRulesTakeACurrencyInAnyLetterCase(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.writePolicy(`version: 1
tools:
  pay: {effects: [mutate], amount: args.amount, currency: args.currency, http: {method: POST, url: "${SHOP_URL}/pay"}}
profiles: {support: {tools: [pay]}}
rules:
  - {name: small, tools: [pay], when: amount <= 100, decision: allow}
  - {name: euros, tools: [pay], when: currency == "eur", hook: {url: "${SHOP_URL}/hook"}}
`)
	r.putFile("twokey.test.yaml", `cases:
  - name: the hook is asked about euros
    profile: support
    tool: pay
    arguments: {amount: 80, currency: Eur}
    hooks: {euros: ask}
    expect: {decision: ask, rules: [small, euros], currency: eur}
`)
	testenv.Contains(t, r.twokey("policy", "test"), "passed")
}
