package policy_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

const stripeKeys = "stripe: {api_key: '${KEY}', base_url: 'https://stripe.example'}"

func stripeTool(keys string) string {
	return "version: 1\nprofiles: {support: {tools: [act]}}\ntools:\n  act: {" + keys + "}\n"
}

func TestFileAddsToAStripeToolButTakesNothingAway(t *testing.T) {
	t.Parallel()
	p := load(t, stripeTool(stripeKeys+", summary: Give it back, consequence: Gone., require: [{that: amount != 3, else: Not three.}]"))
	charge := reads(func(calls.Request) (calls.Document, error) {
		return calls.Document{Body: []byte(`{"captured":true,"currency":"USD","disputed":false,"id":"ch_1","refundable":10,"status":"succeeded"}`)}, nil
	})
	a, err := p.Assess(t.Context(), propose(t, "act", `{"payment_intent": "pi_1", "reason": "fraudulent"}`), charge)
	testenv.Must(t, err)
	testenv.Equal(t, []string{a.Facts.Summary, a.Facts.Targets[0].Key, a.Facts.Call.Stripe.Charge}, []string{"Give it back", "stripe:ch_1", "ch_1"})
	testenv.True(t, a.Facts.Irreversible && !a.Facts.Call.ReadOnly)
	testenv.Contains(t, a.Facts.Consequence, "Gone. ", "block lists")
	for amount, reason := range map[string]string{"3": "Not three.", "11": "Only 10 USD"} {
		_, err = p.Assess(t.Context(), propose(t, "act", `{"charge": "ch_1", "amount": `+amount+`}`), charge)
		refused(t, err, api.CodeRequirementFailed, reason)
	}
}

func TestFaultsOfAStripeTool(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]string{
		"stripe: {api_key: '${KEY}'}":                                            "base_url: is required",
		"stripe: {api_key: sk_test_123, base_url: '${URL}'}":                     "must be one ${NAME}",
		"stripe: {api_key: '${KEY}', base_url: '${URL}/{{ args.charge }}'}":      "no expression",
		stripeKeys + ", http: {method: POST, url: 'https://a.example'}":          "http: a tool with `stripe` cannot have this key",
		stripeKeys + ", amount: 1":                                               "amount: a tool with `stripe` cannot",
		stripeKeys + ", schema: {type: object}":                                  "schema: a tool with `stripe` cannot",
		stripeKeys + ", irreversible: false":                                     "cannot be undone",
		stripeKeys + ", effects: [read]":                                         "must include mutate",
		stripeKeys + ", editable: [amuont]":                                      `no property "amuont"`,
		stripeKeys + ", targets: [{name: charge, url: 'https://a.example/one'}]": "another target has this name",
	} {
		problems := problemsOf(t, stripeTool(keys))
		testenv.Equal(t, len(problems), 1)
		testenv.Equal(t, problems[0].Line, 4)
		testenv.Contains(t, problems.Error(), want)
		testenv.Lacks(t, problems.Error(), "sk_test")
	}
}
