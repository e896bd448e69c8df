package policy_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func TestArgumentsAreNeverCoerced(t *testing.T) {
	t.Parallel()
	source := oneTool(`schema:
  type: object
  required: [ids]
  properties:
    ids: {type: array, items: {type: integer, maximum: 9007199254740992}}
    to: {type: string, format: email}
    answer: {enum: [yes, no]}`)
	assess(t, source, `{"ids":[1.0],"answer":"no"}`, nil)
	for arguments, reason := range map[string]string{
		`{"ids":"[1,2]"}`:            "arguments.ids: got string, want array",
		`{"ids":[1,"2"]}`:            "arguments.ids.1: got string, want integer",
		`{"ids":[9007199254740993]}`: "arguments.ids.0",
		`{}`:                         "missing property 'ids'",
		`{"ids":[],"to":"ann"}`:      "arguments.to",
		`{"ids":[],"answer":false}`:  "arguments.answer",
	} {
		_, err := try(t, source, arguments, nil)
		refused(t, err, api.CodeInvalidArguments, reason)
	}
}

func TestAmountsBecomeMinorUnits(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		amount, currency string
		want             api.Amount
	}{
		{"19.99", "usd", api.Amount{Minor: 1999, Currency: "USD"}},
		{"0", "USD", api.Amount{Currency: "USD"}},
		{"0.30000000000000004", "USD", api.Amount{Minor: 30, Currency: "USD"}},
		{"0.19999999995343387", "USD", api.Amount{Minor: 20, Currency: "USD"}},
		{"123456789.10000001", "USD", api.Amount{Minor: 12345678910, Currency: "USD"}},
		{"5000", "Jpy", api.Amount{Minor: 5000, Currency: "JPY"}},
		{"1.005", "KWD", api.Amount{Minor: 1005, Currency: "KWD"}},
	} {
		t.Run(c.amount, func(t *testing.T) {
			t.Parallel()
			arguments := fmt.Sprintf(`{"amount":%s,"currency":%q}`, c.amount, c.currency)
			testenv.Equal(t, assess(t, payment, arguments, nil).Facts.Amount, &c.want)
		})
	}
}

func TestInvalidAmountsAreDeniedBeforeAnyCheck(t *testing.T) {
	t.Parallel()
	source := oneTool("amount: args.amount", "currency: args.currency", "require: [{that: 'false'}]")
	for _, c := range []struct{ amount, currency, reason string }{
		{"-0.01", `"USD"`, "negative"},
		{"10.005", `"USD"`, "finer than USD"},
		{"10.000001", `"USD"`, "finer than USD"},
		{"1e300", `"USD"`, "too large"},
		{`"10"`, `"USD"`, "a string"},
		{"null", `"USD"`, "null"},
		{"10", `"XYZ"`, "ISO 4217"},
		{"10", `""`, "ISO 4217"},
		{"10", "840", "not a code"},
	} {
		t.Run(c.amount+c.currency, func(t *testing.T) {
			t.Parallel()
			_, err := try(t, source, fmt.Sprintf(`{"amount":%s,"currency":%s}`, c.amount, c.currency), nil)
			refused(t, err, api.CodeInvalidAmount, c.reason)
		})
	}
}

func TestAnAmountMayUseItsCurrency(t *testing.T) {
	t.Parallel()
	source := oneTool("amount: major(args.cents, currency)", "currency: args.currency", "summary: '{{ amount }} {{ currency }}'")
	testenv.Equal(t, assess(t, source, `{"cents":1999,"currency":"usd"}`, nil).Facts.Summary, "19.99 USD")
	testenv.Equal(t, assess(t, source, `{"cents":1999,"currency":"jpy"}`, nil).Facts.Summary, "1999 JPY")
}

func TestAnUnknownCurrencyIsInvalidEvenInsideMajor(t *testing.T) {
	t.Parallel()
	_, err := try(t, oneTool("amount: major(5, args.currency)", "currency: args.currency"), `{"currency":"xyz"}`, nil)
	refused(t, err, api.CodeInvalidAmount, "ISO 4217")
}

func TestACurrencyMayBeABareCode(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, assess(t, oneTool("amount: 2.5", "currency: eur"), "{}", nil).Facts.Amount, &api.Amount{Minor: 250, Currency: "EUR"})
}

func TestLetNamesValuesForTheToolAndItsRules(t *testing.T) {
	t.Parallel()
	for form, let := range map[string]string{
		"mapping": "let:\n  path: args.id.lowerAscii()\n  net: targets.doc.price\n  gross: vars.net * 1.2\n  cents: minor(amount, currency)",
		"list":    "let:\n  - path: args.id.lowerAscii()\n  - net: targets.doc.price\n  - gross: vars.net * 1.2\n  - cents: minor(amount, currency)",
	} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			source := oneTool(let, `targets: [{name: doc, url: "https://shop.example/{{ vars.path }}"}]`, "amount: vars.gross", "currency: USD") +
				rules("{name: exact, decision: deny, when: vars.cents == 1260}")
			assessment := assess(t, source, `{"id":"DOC"}`, shop{"/doc": `{"price":10.5}`})
			testenv.Equal(t, decide(t, assessment, policy.Usage{}).Decision, policy.Deny)
		})
	}
}

func TestChecksRunInOrderAndExplainWhatWouldOtherwiseFail(t *testing.T) {
	t.Parallel()
	source := oneTool(`let: {price: "args.prices[args.sku]", unused: args.note}
amount: vars.price
currency: USD
require:
  - {that: args.sku in args.prices, else: "{{ args.sku }} is not sold."}
  - that: amount < 10`)
	_, err := try(t, source, `{"sku":"b","prices":{"a":1}}`, nil)
	refused(t, err, api.CodeRequirementFailed, "b is not sold.")
	_, err = try(t, source, `{"sku":"a","prices":{"a":10}}`, nil)
	refused(t, err, api.CodeRequirementFailed, "amount < 10")
	_, err = try(t, source, `{"sku":"a","prices":{"a":1}}`, nil)
	refused(t, err, api.CodePolicyError, "let.unused", "no such key: note")
}
