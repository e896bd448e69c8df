package executor_test

import (
	"net/http"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func refundAt(url string) policy.Call {
	account := policy.StripeAccount{BaseURL: policy.Text{{Literal: url}}, APIKey: "KEY"}
	return policy.Call{Stripe: &policy.StripeRefund{Account: account, Charge: "ch_1", Amount: 500}, TimeoutMillis: testenv.Patience.Milliseconds()}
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
		"a lock time-out":         {answer(429, `{"error": {"code": "lock_timeout", "message": "sk_test_****hole"}}`), executor.Refused},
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
