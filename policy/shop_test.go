package policy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

var orders = shop{
	"/orders/%231042": `{"id":1042,"status":"paid","currency":"usd","total":2000,"refunded":0,"payment":{"id":"card_77"}}`,
	"/orders/yen":     `{"id":2,"status":"paid","currency":"JPY","total":9000,"refunded":0,"payment":{"id":"card_2"}}`,
	"/orders/cents":   `{"id":3,"status":"paid","currency":"USD","total":0.3,"refunded":0.1,"payment":{"id":"card_3"}}`,
}

func refund(t *testing.T, order, amount string) (*policy.Assessment, error) {
	t.Helper()
	arguments := fmt.Sprintf(`{"order_id":%q,"amount":%s}`, order, amount)
	return load(t, testdata(t, "shop.yaml")).Assess(t.Context(), propose(t, "refund_order", arguments), orders)
}

func TestALargeRefundIsDescribedAndNeedsTwoTeams(t *testing.T) {
	t.Parallel()
	assessment, err := refund(t, "#1042", "1250.50")
	testenv.Must(t, err)
	facts := assessment.Facts
	testenv.Equal(t, facts.Summary, "Pay back #1042 on card_77")
	testenv.Equal(t, facts.Consequence, "A refund is final.")
	testenv.True(t, facts.Irreversible)
	testenv.Equal(t, facts.Amount, &api.Amount{Minor: 125050, Currency: "USD"})
	testenv.Equal(t, facts.Targets[0].Key, "order:1042")
	testenv.Equal(t, string(facts.Targets[0].State()), `{"payment.id":"card_77","refunded":0,"status":"paid"}`)
	testenv.Equal(t, facts.Call, calls.Call{
		HTTP: calls.Request{
			Method:  "POST",
			URL:     calls.Text{{Literal: "https://shop.example/orders/%231042/refunds"}},
			Headers: map[string]calls.Text{"Authorization": {{Literal: "Bearer "}, {Secret: "SHOP_TOKEN"}}},
			Body:    jsontext.Value(`{"amount":1250.5,"order_id":"#1042"}`),
		},
		IfMatch: `"v1"`, TimeoutMillis: 30_000, Idempotent: true,
	})
	testenv.Equal(t, decide(t, assessment, policy.Usage{}), policy.Verdict{
		Decision: policy.Ask,
		Rules:    []string{"large-refund", "split-refunds"},
		Reasons:  []calls.Reason{{Rule: "large-refund", Message: "Two teams must agree."}, {Rule: "split-refunds"}},
		Requirement: dualcontrol.Requirement{Rules: []dualcontrol.Rule{
			{Name: "large-refund", Seats: []string{"support", "finance"}},
			{Name: "split-refunds", Seats: []string{dualcontrol.AnyReviewer}},
		}},
		Expires: 4 * time.Hour, RunWithin: 15 * time.Minute,
	})
}

func TestRefundsAreDecidedAtTheirThresholds(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		order, amount string
		earlier       int64
		decision      policy.Decision
		rules         []string
	}{
		{"#1042", "100", 0, policy.Allow, []string{"small-refund"}},
		{"#1042", "100.00000000000001", 0, policy.Allow, []string{"small-refund"}},
		{"#1042", "100.01", 0, policy.Ask, []string{"split-refunds"}},
		{"#1042", "1000", 0, policy.Ask, []string{"split-refunds"}},
		{"#1042", "40", 6000, policy.Allow, []string{"small-refund"}},
		{"#1042", "40", 6001, policy.Ask, []string{"small-refund", "split-refunds"}},
		{"yen", "50", 0, policy.Ask, []string{"large-refund"}},
		{"cents", "0.2", 0, policy.Allow, []string{"small-refund"}},
	} {
		t.Run(fmt.Sprint(c.order, " ", c.amount, " after ", c.earlier), func(t *testing.T) {
			t.Parallel()
			assessment, err := refund(t, c.order, c.amount)
			testenv.Must(t, err)
			verdict := decide(t, assessment, policy.Usage{Minor: c.earlier})
			testenv.Equal(t, verdict.Decision, c.decision)
			testenv.Equal(t, verdict.Rules, c.rules)
		})
	}
}

func TestBadRefundsNeverReachTheRules(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		order, amount string
		code          api.Code
		reason        string
	}{
		{"cents", "0.21", api.CodeRequirementFailed, "The order has less left than that."},
		{"missing", "5", api.CodeTargetNotFound, "order"},
		{"yen", "0.5", api.CodeInvalidAmount, "finer than JPY"},
		{"yen", "-5", api.CodeInvalidArguments, "arguments.amount"},
		{"yen", `"5"`, api.CodeInvalidArguments, "arguments.amount: got string, want number"},
		{"yen", `5,"extra":1`, api.CodeInvalidArguments, "extra"},
		{"..", "5", api.CodeInvalidArguments, "args.order_id"},
	} {
		t.Run(c.order+" "+c.amount, func(t *testing.T) {
			t.Parallel()
			_, err := refund(t, c.order, c.amount)
			refused(t, err, c.code, c.reason)
		})
	}
}

func TestALookUpIsAllowedAndHasNoBody(t *testing.T) {
	t.Parallel()
	assessment, err := load(t, testdata(t, "shop.yaml")).Assess(t.Context(), propose(t, "get_order", `{"order_id":"7"}`), nil)
	testenv.Must(t, err)
	testenv.Equal(t, assessment.Facts, calls.Facts{Summary: "get_order", Call: calls.Call{
		HTTP:          calls.Request{Method: "GET", URL: calls.Text{{Literal: "https://shop.example/orders/7"}}},
		TimeoutMillis: 30_000, ReadOnly: true,
	}})
	testenv.Equal(t, decide(t, assessment, policy.Usage{}).Decision, policy.Allow)
}

func TestThePolicyDescribesItself(t *testing.T) {
	t.Parallel()
	p := load(t, testdata(t, "shop.yaml"))
	testenv.Equal(t, p.Version, canon.DigestBytes([]byte(testdata(t, "shop.yaml"))))
	testenv.Equal(t, p.Warnings, nil)
	testenv.Equal(t, len(p.Requirements()), 2)
	testenv.Equal(t, p.Tools("stranger", api.Narrowing{}), nil)
	testenv.Equal(t, p.Tools("support", api.Narrowing{})[0], api.Tool{
		Name: "get_order", Description: "Fetch one order.", Effects: []string{"read"},
		Schema: jsontext.Value(`{"properties":{"order_id":{"type":"string"}},"required":["order_id"],"type":"object"}`),
	})
}
