package policy_test

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func TestAnExplanationGivesEveryRulesReasonAndNoSensitiveValue(t *testing.T) {
	t.Parallel()
	p := load(t, testdata(t, "authored.yaml"))
	secret := strings.Repeat("DE02", 50)
	call := policy.Proposal{Profile: "clerk", Tool: "pay", Arguments: jsontext.Value(`{"amount":100.5,"bills":["a"],"iban":"` + secret + `","to":7}`)}
	fixtures := policy.Fixtures{
		Targets: map[string]jsontext.Value{"payee": []byte(`{"currency":"EUR","iban":"` + secret + `"}`), "bills": []byte(`[{}]`)},
		Hooks:   map[string]jsontext.Value{"fraud": []byte(`"allow"`)},
	}
	e, err := p.Explain(t.Context(), call, fixtures, p.Totals(fixtures), mask.New([]string{"iban"}, call.Arguments))
	testenv.Must(t, err)
	testenv.Equal(t, e.Code, "policy_error")
	testenv.Equal(t, e.Steps[2].Why, []string{`payee is {"currency":"EUR","iban":"••••"}`, "bills is {}"})
	testenv.Equal(t, e.Matches, []policy.Note{
		{Name: "petty", Why: []string{"when `amount <= 10` is false, with amount = 100.5"}},
		{Name: "daily", Holds: true, Why: []string{"over: 0 earlier and this one make 100.5 EUR in 1d, past the limit of 100, for args.to = 7", "it says ask"}},
		{Name: "busy", Why: []string{"over: 0 earlier and this one make 1 actions in 1h30m, within the limit of 5"}},
		{Name: "exact", Why: []string{"when `args.to == 9007199254740993` is false, with args.to = 7"}},
		{Name: "overdue", Why: []string{"when `targets.bills.exists(b, b.late)` fails, with targets.bills = [{}]", "error: " + e.Message}},
		{Name: "fraud", Why: []string{
			"when `has(args.iban) && args.iban != \"\"` is true, with args.iban = \"••••\"", "its hook says allow, which leaves the decision to the other rules",
		}},
		{Name: "boss", Why: []string{"it does not cover the profile clerk"}},
		{Name: "big-file", Why: []string{"it does not cover the tool pay"}},
	})
}

func TestAnExplanationHidesASensitiveArgumentOfAnyType(t *testing.T) {
	t.Parallel()
	p := load(t, testdata(t, "authored.yaml")+`  - {name: last, tools: [pay], when: 'args.iban["own"] && args.?gone.orValue(true)', decision: ask}`)
	call := policy.Proposal{Profile: "clerk", Tool: "pay", Arguments: jsontext.Value(`{"amount":1,"iban":{"own":true},"to":7}`)}
	fixtures := policy.Fixtures{Targets: map[string]jsontext.Value{"payee": []byte(`{"currency":"EUR"}`)}}
	e, err := p.Explain(t.Context(), call, fixtures, p.Totals(fixtures), mask.New([]string{"iban"}, call.Arguments))
	testenv.Contains(t, err.Error(), "the hook of the rule fraud needs an answer")
	testenv.Contains(t, e.Matches[len(e.Matches)-1].Why[0], `with args.iban["own"] = "••••", args.gone absent`)
}

func TestARuleThatDoesNotFitAnUpstreamsToolIsExplainedAsAnError(t *testing.T) {
	t.Parallel()
	p, err := load(t, testdata(t, "authored.yaml")+"  - {name: costly, tools: [crm_*], when: amount > 1, decision: ask}").Supposing("crm_find")
	testenv.Must(t, err)
	call := policy.Proposal{Profile: "clerk", Tool: "crm_find", Arguments: jsontext.Value("{}")}
	e, err := p.Explain(t.Context(), call, policy.Fixtures{}, p.Totals(policy.Fixtures{}), mask.Mask{})
	testenv.Must(t, err)
	testenv.Contains(t, e.Message, "costly cannot be applied")
	testenv.Equal(t, e.Matches[len(e.Matches)-1].Why, []string{"error: " + e.Message})
}
