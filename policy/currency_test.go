package policy_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

// askingWhen returns a file that allows small amounts, and asks when the condition holds.
func askingWhen(condition string) string {
	return oneTool("amount: args.amount", "currency: args.currency", `let: {limits: '{"eur": 20, "USD": 90}'}`) + rules(
		"{name: small, tools: [act], when: amount <= 100, decision: allow}",
		fmt.Sprintf("{name: euros, tools: [act], when: %q, decision: ask}", condition))
}

func TestCurrenciesCompareInAnyLetterCase(t *testing.T) {
	t.Parallel()
	for _, condition := range []string{
		`currency == "eur" && amount > 20`, `"Eur" == currency`, `currency == "EUR"`, `!(currency != "eur")`,
		`currency in ["gbp", "eur"]`, `currency in {"eur": true}`, `currency == args.home`, `currency in [args.home]`,
		`amount > vars.limits[currency]`, `amount > {"eur": 20}[?currency].orValue(100)`,
		`amount > args.?caps[?currency].orValue(100)`, `{"eur": false, "EUR": true, "usd": false}[currency]`,
		`["gbp", "eur"].exists(code, code == currency)`, `sets.intersects(["eur"], [currency])`,
		`"eur gbp".indexOf(currency) == 0`, `"gbp eur".contains(currency)`, `currency.startsWith("eu")`,
		`currency.endsWith("ur")`, `currency.matches("^(eur|gbp)$")`, `matches(currency, "^eu\\w$")`,
		`currency.lowerAscii() == "eur"`, `string(currency) == "eur"`,
		`args.currency == "EUR"`, `args["currency"] == "eur"`, `args.?currency.orValue("usd") in ["EUR"]`,
	} {
		t.Run(condition, func(t *testing.T) {
			t.Parallel()
			for code, want := range map[string]policy.Decision{"EUR": policy.Ask, "eur": policy.Ask, "usd": policy.Allow} {
				arguments := fmt.Sprintf(`{"amount": 80, "currency": %q, "home": "eUr", "caps": {"eur": 20}}`, code)
				testenv.Equal(t, decide(t, assess(t, askingWhen(condition), arguments, nil), policy.Usage{}).Decision, want)
			}
		})
	}
}

func TestOnlyTheComparisonOfACurrencyIgnoresCase(t *testing.T) {
	t.Parallel()
	checkValues(t, map[string]string{
		`[args.text == "ab c", "all" == "ALL"]`:                       "[false,false]",
		`[{"currency": "eur"}].filter(x, x.currency == "EUR")`:        `[{"currency":"eur"}]`,
		`{"eur": "Euro"}[{"currency": "EUR"}.currency]`:               `"Euro"`,
		`[{"currency": 978}.currency == 978, has(args.currency)]`:     "[true,false]",
		`[{"currency": "btc"}.currency == "BTC", "currency" in args]`: "[true,false]",
	})
}

func TestACurrencyThatDoesNotExistIsRefusedAtLoad(t *testing.T) {
	t.Parallel()
	for _, condition := range []string{`currency == "euro"`, `"euro" != currency`, `currency in ["usd", "euro"]`} {
		testenv.Contains(t, problemsOf(t, askingWhen(condition)).Error(), `"euro" is not an ISO 4217 currency`)
	}
	load(t, askingWhen(`currency != ""`))
}
