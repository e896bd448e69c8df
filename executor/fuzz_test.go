package executor_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// Whatever Stripe answers, only a refund of the amount asked for is a success, no 5xx proves anything, and the key stays out.
func FuzzStripeAnswer(f *testing.F) {
	const key = "sk_test_whole"
	var handler atomic.Pointer[http.HandlerFunc]
	stripe := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("starting_after") == "" { // Or a list could go on for ever.
			(*handler.Load())(w, r)
		}
	}))
	f.Cleanup(stripe.Close)
	e := executor.New(executor.Config{Secret: func(string) (string, bool) { return key, true }})
	f.Cleanup(e.Close)

	refund := `{"id":"re_1","amount":500,"currency":"usd","status":"succeeded","metadata":{"` + calls.StripeMetadataKey + `":"key"}}`
	for _, body := range []string{
		refund, `{"data":[` + refund + `]}`, `{"data":[null],"has_more":true}`, `null`, `"ch_1"`, `{"error":null}`,
		`{"id":"ch_1","amount":5,"description":"` + key + `","customer":null}`, `{"error":{"type":"card_error","code":"x"}}`,
	} {
		f.Add(uint16(0), body)
		f.Add(uint16(202), body)
	}
	f.Fuzz(func(t *testing.T, above200 uint16, body string) {
		status, call := 200+int(above200)%400, refundAt(stripe.URL)
		handler.Store(new(answer(status, body)))
		made, found := e.Run(t.Context(), call, "key"), e.LookUp(t.Context(), call, "key")
		if made.Outcome == executor.Succeeded {
			var sent struct{ Amount int64 }
			testenv.Must(t, json.Unmarshal([]byte(body), &sent))
			testenv.True(t, sent.Amount == call.Stripe.Amount && status < 300)
		}
		if status >= 500 {
			testenv.Equal(t, []executor.Outcome{made.Outcome, found.Outcome}, []executor.Outcome{executor.Uncertain, executor.Uncertain})
		}
		charge, err := e.Read(t.Context(), calls.Request{Stripe: &calls.StripeCharge{Account: call.Stripe.Account, Charge: "ch_1"}})
		if err == nil {
			testenv.Must(t, canon.Check(charge.Body, canon.MaxDepth))
		}
		testenv.Lacks(t, made.Cause+found.Cause+string(made.Output)+string(found.Output)+string(charge.Body), key)
	})
}
