package executor_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/stripetest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func refundAt(url string) calls.Call {
	account := calls.StripeAccount{BaseURL: calls.Text{{Literal: url}}, APIKey: "KEY"}
	return calls.Call{Stripe: &calls.StripeRefund{Account: account, Charge: "ch_1", Amount: 500}, TimeoutMillis: testenv.Patience.Milliseconds()}
}

// stripe-go would retry the first three of these, and net/http would follow the redirect.
func TestOddAnswersFromStripeAreSentOnceAndQuoteNothing(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, map[string]string{"KEY": "sk_test_whole"})
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    executor.Outcome
	}{
		"a dropped connection":    {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, executor.Uncertain},
		"a gateway's page":        {answer(502, "<html>sk_test_****hole"), executor.Uncertain},
		"a lock time-out":         {answer(429, `{"error": {"code": "lock_timeout", "message": "sk_test_****hole"}}`), executor.Deferred},
		"a redirect":              {answer(307, ""), executor.Refused},
		"free text as a code":     {answer(401, `{"error": {"code": "bad key sk_test_****hole", "param": "sk_test_whole"}}`), executor.Refused},
		"a key that is in use":    {answer(400, `{"error": {"type": "idempotency_error"}}`), executor.Uncertain},
		"a failed dependency":     {answer(424, `{"error": {"type": "api_error"}}`), executor.Uncertain},
		"a 200 that is no refund": {answer(200, `{}`), executor.Uncertain},
		"a list that holds null":  {answer(200, `{"data": [null]}`), executor.Uncertain},
		"a 200 that is cut off":   {answer(200, `{"id": "re_1", "amount": 500, "sta`), executor.Uncertain},
		"another amount":          {answer(200, `{"id": "re_1", "amount": 5, "status": "succeeded"}`), executor.Uncertain},
		"a status that is new":    {answer(200, `{"id": "re_1", "amount": 500, "status": "queued"}`), executor.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stripe := serve(t, c.handler)
			result := e.Run(t.Context(), refundAt(stripe.URL), "key")
			testenv.Equal(t, result.Outcome, c.want)
			testenv.Equal(t, stripe.seen.Load(), 1)
			testenv.Lacks(t, result.Cause+string(result.Output), "sk_test")
			testenv.Equal(t, e.LookUp(t.Context(), refundAt(stripe.URL), "key").Outcome, executor.Uncertain)
		})
	}
	testenv.Equal(t, e.Run(t.Context(), refundAt(refusing(t)), "key").Outcome, executor.NotSent)
}

func newStripe(t *testing.T, edits ...func(*stripetest.Charge)) (*stripetest.Stripe, *executor.Executor) {
	stripe := stripetest.New(t)
	stripe.Pay("1", "usd", 10_000, edits...)
	return stripe, newExecutor(t, map[string]string{"KEY": stripetest.Key})
}

func TestARefundThatStripePutsOffIsMadeOnceWhenSentAgain(t *testing.T) {
	t.Parallel()
	stripe, e := newStripe(t)
	stripe.Next(stripetest.LockTimeout, stripetest.RateLimit)
	for _, code := range []string{"lock_timeout", "rate_limit"} {
		result := e.Run(t.Context(), refundAt(stripe.URL), "key")
		testenv.Equal(t, result.Outcome, executor.Deferred)
		testenv.False(t, result.Lingering)
		testenv.Contains(t, result.Cause, code)
	}
	testenv.Equal(t, e.Run(t.Context(), refundAt(stripe.URL), "key").Outcome, executor.Succeeded)
	testenv.Equal(t, len(stripe.Ledger()), 1)
}

func TestALookUpFollowsAPendingRefund(t *testing.T) {
	t.Parallel()
	for status, outcome := range map[string]executor.Outcome{
		"succeeded": executor.Succeeded, "failed": executor.Refused, "canceled": executor.Refused,
	} {
		stripe, e := newStripe(t)
		stripe.Next(stripetest.Pending)
		call := refundAt(stripe.URL)
		for _, result := range []executor.Result{e.Run(t.Context(), call, "key"), e.LookUp(t.Context(), call, "key")} {
			testenv.Equal(t, result.Outcome, executor.Succeeded)
			testenv.Equal(t, result.Code, api.CodeRefundPending)
		}
		stripe.Settle("re_1", status)
		settled := e.LookUp(t.Context(), call, "key")
		testenv.Equal(t, settled.Outcome, outcome)
		testenv.Equal(t, settled.Code, "")
		testenv.Contains(t, string(settled.Output), `"status":"`+status+`"`)
	}
}

// refundOf assesses a refund of ch_1 as a worker would, and returns its call.
func refundOf(t *testing.T, e *executor.Executor, url, arguments string) (calls.Call, error) {
	loaded, err := policy.Load(fmt.Appendf(nil, `{version: 1, profiles: {p: {tools: [refund]}},
		tools: {refund: {stripe: {api_key: "${KEY}", base_url: %q}}}}`, url))
	testenv.Must(t, err)
	assessment, err := loaded.Assess(t.Context(), policy.Proposal{Profile: "p", Tool: "refund", Arguments: []byte(arguments)}, e)
	if err != nil {
		return calls.Call{}, err
	}
	return assessment.Facts.Call, nil
}

const refundAll = `{"charge":"ch_1"}`

func TestAllOfAPartlyCapturedChargeIsRefunded(t *testing.T) {
	t.Parallel()
	older, newer := stripetest.CapturedBefore2025(6000), func(charge *stripetest.Charge) { charge.AmountCaptured = 6000 }
	for _, capture := range []func(*stripetest.Charge){older, newer} {
		for _, earlier := range []int64{0, 1000, 2000, 4000, 5000} {
			stripe, e := newStripe(t, capture)
			stripe.Add(stripetest.Refund{Charge: "ch_1", Amount: earlier})
			call, err := refundOf(t, e, stripe.URL, refundAll)
			testenv.Must(t, err)
			testenv.Equal(t, call.Stripe.Amount, 6000-earlier)
			testenv.Equal(t, e.Run(t.Context(), call, "key").Outcome, executor.Succeeded)
			_, err = refundOf(t, e, stripe.URL, refundAll)
			testenv.Contains(t, fmt.Sprint(err), "already been refunded in full")
		}
	}
}

func TestWhatIsLeftOfAChargeIsNeverGuessed(t *testing.T) {
	t.Parallel()
	const unclear = "do not show whether 20 or 60 USD is left"
	e := newExecutor(t, map[string]string{"KEY": "sk_test_whole"})
	for name, c := range map[string]struct {
		booked  http.HandlerFunc
		all     int64
		refusal string
	}{
		"all booked, in euros":         {booked: answer(200, `{"amount": 9123, "exchange_rate": 0.912345}`), all: 6000},
		"the capture booked, in euros": {booked: answer(200, `{"amount": 5474, "exchange_rate": 0.912345}`), all: 2000},
		"another amount booked":        {booked: answer(200, `{"amount": 7000}`), refusal: unclear},
		"a restricted key":             {booked: answer(403, `{"error": {}}`), refusal: unclear},
		"an outage":                    {booked: answer(500, `{"error": {}}`), refusal: "500 Internal Server Error"},
	} {
		t.Run(name, func(t *testing.T) {
			routes := http.NewServeMux()
			routes.Handle("/v1/balance_transactions/txn_1", c.booked)
			routes.Handle("/v1/charges/ch_1", answer(200, `{"id": "ch_1", "status": "succeeded", "captured": true, "currency": "usd",
				"amount": 10000, "amount_captured": 6000, "amount_refunded": 4000, "balance_transaction": "txn_1"}`))
			url := serve(t, routes.ServeHTTP).URL
			call, err := refundOf(t, e, url, refundAll)
			if c.refusal == "" {
				testenv.Must(t, err)
				testenv.Equal(t, call.Stripe.Amount, c.all)
				return
			}
			testenv.Contains(t, fmt.Sprint(err), c.refusal)
			if c.refusal == unclear {
				_, err = refundOf(t, e, url, `{"amount":21,"charge":"ch_1"}`)
				testenv.Contains(t, fmt.Sprint(err), unclear)
				_, err = refundOf(t, e, url, `{"amount":20,"charge":"ch_1"}`)
				testenv.Must(t, err)
			}
		})
	}
}
