package approvals_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
)

// hookRule starts a hook, and returns a rule that consults it about refunds.
func hookRule(t *testing.T, timeout string, answer http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		testenv.Equal(t, r.Header.Get("Authorization"), shopToken)
		testenv.Lacks(t, string(body), shopToken)
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf(`
  - name: risk
    tools: [refund]
    hook: {url: %q, headers: {Authorization: "${SHOP_TOKEN}"}, timeout: %s}
    approvers: [{group: finance}]`, server.URL, timeout)
}

func hookSays(decision string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"decision": %q, "message": "The risk desk has spoken."}`, decision)
	}
}

func TestHookTightensAndNeverLoosens(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules + hookRule(t, "10s", hookSays("deny")))
		denied := w.is(w.refund("a", small), api.StatusDenied, api.CodePolicyViolation)
		testenv.Contains(t, describe.Message(denied), "The risk desk has spoken.")

		w.publish(usualRules + hookRule(t, "10s", hookSays("ask")))
		asked := w.is(w.refund("a", small), api.StatusPending, api.CodeApprovalRequired)
		w.is(w.approve(asked, w.fay), api.StatusApproved)

		allows := hookRule(t, "10s", hookSays("allow"))
		w.publish(usualRules + allows)
		w.is(w.refund("b", medium), api.StatusPending, api.CodeApprovalRequired)
		w.is(w.refund("b", large), api.StatusPending, api.CodeApprovalRequired)
		w.publish(usualRules + denyRefunds + allows)
		w.is(w.refund("b", small), api.StatusDenied, api.CodePolicyViolation)
		w.shop.sawNothing()

		w.publish(usualRules + allows)
		w.is(w.refund("c", small), api.StatusSucceeded)
	})
}

func TestHookThatFailsDenies(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		status := func(code int) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(code)
				hookSays("allow")(w, r)
			}
		}
		for cause, rule := range map[string]string{
			"answered 500":     hookRule(t, "10s", status(500)),
			"answered 202":     hookRule(t, "10s", status(202)),
			"answered 404":     hookRule(t, "10s", status(404)),
			"must hold":        hookRule(t, "10s", hookSays("yes")),
			"connection broke": hookRule(t, "10s", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
			"within 50ms":      hookRule(t, "50ms", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		} {
			w.publish(usualRules + rule)
			a := w.is(w.refund("a", small), api.StatusDenied, api.CodePolicyError)
			testenv.Contains(t, describe.Message(a), "the rule risk", cause)
			testenv.Lacks(t, describe.Message(a), "127.0.0.1")
		}
		w.shop.sawNothing()
	})
}

func TestHookThatTurnsToDenyStopsAnApprovedAction(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		var decision atomic.Value
		decision.Store("allow")
		w.publish(usualRules + hookRule(t, "10s", func(w http.ResponseWriter, r *http.Request) { hookSays(decision.Load().(string))(w, r) }))
		a := w.approved("a")
		decision.Store("deny")
		w.is(w.process(a), api.StatusDenied, api.CodePolicyViolation)
		w.shop.sawNothing()
	})
}
