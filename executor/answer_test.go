package executor_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// withHeader adds a header to a handler's answer. An empty value keeps net/http from adding its own.
func withHeader(name, value string, handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(name, value)
		handler(w, r)
	}
}

func TestRetryAfterIsPassedOnFromEveryAnswer(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, map[string]string{"KEY": "sk_test_whole"})
	for status, outcome := range map[int]executor.Outcome{429: executor.Deferred, 503: executor.Uncertain} {
		url := serve(t, withHeader("Retry-After", "30", answer(status, `{"error": {"code": "rate_limit"}}`))).URL
		payout, refund := post(url), refundAt(url)
		payout.Lookup = &calls.Lookup{HTTP: get(url)}
		for _, call := range []calls.Call{payout, refund} {
			ran, lookedUp := e.Run(t.Context(), call, "key"), e.LookUp(t.Context(), call, "key")
			testenv.Equal(t, []executor.Outcome{ran.Outcome, lookedUp.Outcome}, []executor.Outcome{outcome, executor.Uncertain})
			testenv.Equal(t, []time.Duration{ran.RetryAfter, lookedUp.RetryAfter}, []time.Duration{30 * time.Second, 30 * time.Second})
		}
		for _, target := range []calls.Request{get(url), {Stripe: &calls.StripeCharge{Account: refund.Stripe.Account, Charge: "ch_1"}}} {
			_, err := e.Read(t.Context(), target)
			busy, ok := errors.AsType[*executor.BusyError](err)
			testenv.True(t, ok)
			testenv.Equal(t, busy.RetryAfter, 30*time.Second)
			testenv.Contains(t, busy.Cause, fmt.Sprint(status))
		}
	}
}

func TestAcceptedIsNotConfirmed(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, nil)
	url := serve(t, answer(http.StatusAccepted, `{"state":"queued"}`)).URL
	lookup := &calls.Lookup{HTTP: get(url)}
	for name, c := range map[string]struct {
		call    calls.Call
		outcome executor.Outcome
		code    api.Code
	}{
		"without a look-up":   {calls.Call{}, executor.Succeeded, api.CodeAccepted},
		"with a look-up":      {calls.Call{Lookup: lookup}, executor.Accepted, api.CodeAccepted},
		"its output withheld": {calls.Call{Reading: calls.Reading{Output: "body.id"}}, executor.Succeeded, api.CodeAccepted},
		"failed_when holds":   {calls.Call{Lookup: lookup, Reading: calls.Reading{FailedWhen: "has(body.state)"}}, executor.Refused, ""},
		"failed_when breaks":  {calls.Call{Lookup: lookup, Reading: calls.Reading{FailedWhen: "body.error"}}, executor.Uncertain, ""},
		"a read":              {calls.Call{ReadOnly: true}, executor.Succeeded, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c.call.HTTP, c.call.TimeoutMillis = post(url).HTTP, testenv.Patience.Milliseconds()
			result := e.Run(t.Context(), c.call, "key")
			testenv.Equal(t, result.Outcome, c.outcome)
			testenv.Equal(t, result.Code, c.code)
			testenv.Equal(t, strings.Contains(result.Cause, "accepted and not confirmed"), c.code == api.CodeAccepted)
		})
	}
}

func TestAPageIsNoProofOfAWrite(t *testing.T) {
	t.Parallel()
	const signIn = `<!DOCTYPE html><html><body><form action="/login"></form></body></html>`
	e := newExecutor(t, nil)
	for _, c := range []struct{ label, body string }{
		{"text/html; charset=utf-8", signIn},
		{"", signIn},
		{"application/json", "\uFEFF\r\n <!-- SSO -- v2 -->\n<HTML lang=en>"},
		{"application/xml", `<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"></html>`},
		{"text/plain", `<form method="post"><input name="password"></form>`},
		{"TEXT/HTML", "Warning: no session in <b>index.php</b>\n" + signIn},
		{"text/html", "<main>Sign in</main>"},
		{"text/html; charset=utf-16", "\xff\xfe<\x00p\x00>\x00"},
		{"text/html", strings.Repeat(" ", egress.MaxAnswer) + signIn},
	} {
		for _, status := range []int{http.StatusOK, http.StatusAccepted} {
			call := post(serve(t, withHeader("Content-Type", c.label, answer(status, c.body))).URL)
			result := e.Run(t.Context(), call, "key")
			testenv.Contains(t, result.Cause, "HTML page")
			testenv.Equal(t, result.Outcome, executor.Uncertain)

			expecting, read := call, call
			expecting.Reading.ExpectsHTML, read.ReadOnly = true, true
			testenv.Equal(t, e.Run(t.Context(), expecting, "key").Outcome, executor.Succeeded)
			testenv.Equal(t, e.Run(t.Context(), read, "key").Outcome, executor.Succeeded)
		}
	}
}

func TestWhatIsNoPageStillSucceeds(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, nil)
	for _, c := range []struct{ label, body string }{
		{"text/html", ""},
		{"text/html", "OK"},
		{"text/html", "Sent to <ana@example.com>"},
		{"text/html", `{"receipt": "<html><p>Paid</p></html>"}`},
		{"text/html", `<?xml version="1.0"?><response><status>ok</status></response>`},
		{"application/xml", `<!-- v2 --><form><id>7</id></form>`},
		{"text/plain", "Saved the <html> template"},
		{"", "<result>ok</result>"},
	} {
		result := e.Run(t.Context(), post(serve(t, withHeader("Content-Type", c.label, answer(http.StatusOK, c.body))).URL), "key")
		testenv.Equal(t, fmt.Sprint(c, result.Outcome), fmt.Sprint(c, executor.Succeeded))
	}
}
