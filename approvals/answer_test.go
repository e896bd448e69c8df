package approvals_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
)

// refundWith adds keys to the refund tool's `http`.
func refundWith(lines ...string) edit {
	return edit{"timeout: 2m", strings.Join(append(lines, "timeout: 2m"), "\n      ")}
}

func TestFormIsSentAsReviewedAndLoggedMasked(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		sensitive := edit{"amount: {type: number}}}", "amount: {type: number}, card: {}}}\n    sensitive: [card]"}
		w.publish(usualRules, sensitive)
		a := w.propose(proposal("refund", `{"order": "a", "amount": 500, "card": {"pin": "4 2", "stolen": true}}`))
		w.approve(a, w.rex)
		w.publish(usualRules, sensitive, refundWith("encoding: form"))
		a = w.is(w.process(a), api.StatusPending, api.CodePolicyChanged)
		w.shop.sawNothing()

		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
		testenv.Equal(t, w.shop.saw(1, 1)[0].Body, "amount=500&card[pin]=4+2&card[stolen]=true&order=a")
		logged := string(canon.Marshal(w.events(a)))
		testenv.Contains(t, logged, "amount=500&card=••••&order=a")
		testenv.False(t, strings.Contains(logged, "stolen") || strings.Contains(logged, "4+2"))
	})
}

func TestFailedWhen(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, refundWith("failed_when: has(body.error) || (status == 202 && body.amount != amount)"))
		for i, c := range []struct {
			status int
			body   string
			want   api.Status
			code   api.Code
		}{
			{200, `{"id": 1}`, api.StatusSucceeded, "succeeded"},
			{204, ``, api.StatusSucceeded, "succeeded"},
			{202, `{"amount": 10.0}`, api.StatusSucceeded, api.CodeAccepted},
			{200, `{"error": "no"}`, api.StatusFailed, api.CodeToolError},
			{202, `{}`, api.StatusUnknown, "unknown"},
			{200, `<html>`, api.StatusUnknown, "unknown"},
			{200, `{"error": 1, "error": 2}`, api.StatusUnknown, "unknown"},
			{200, `{}` + strings.Repeat(" ", egress.MaxAnswer), api.StatusUnknown, "unknown"},
			{500, `{"error": "no"}`, api.StatusUnknown, "unknown"},
		} {
			w.shop.next(performAndAnswer(c.status, c.body))
			if a := w.is(w.refund("a", small), c.want, c.code); c.want == api.StatusUnknown {
				testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
			}
			w.shop.saw(i+1, i+1)
		}
	})
}

func TestFailedWhenProvesNothingOfALaterAttemptAndOutlivesItsPolicy(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		w.publish(usualRules, idempotent, refundWith("failed_when: has(body.error)"))
		w.shop.next(performAndHangUp, refuse(http.StatusOK), refuse(http.StatusOK))
		a := w.is(w.refund("a", small), api.StatusRunning)
		w.publish(usualRules, idempotent)
		w.is(w.process(w.skipWait(a)), api.StatusRunning)
		w.is(w.process(w.skipWait(a)), api.StatusUnknown)
		w.shop.saw(3, 1)
	})
}

func TestOutputPicksWhatTheAgentGets(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, refundWith(`output: "{'state': body.state, 'order': args.order, 'in': targets.order.region}"`))
		for i, c := range []struct {
			status                  int
			body, output, reference string
			want                    api.Status
			code                    api.Code
		}{
			{200, `{"id": "r1", "state": "ok", "x": "private"}`, `{"in":"eu","order":"a","state":"ok"}`, "r1", api.StatusSucceeded, "succeeded"},
			{200, `{"id": "r2", "x": "private"}`, "", "r2", api.StatusSucceeded, api.CodeOutputWithheld},
			{400, `private`, "", "", api.StatusFailed, api.CodeToolError},
			{500, `{"x": "private"}`, "", "", api.StatusUnknown, "unknown"},
		} {
			w.shop.next(performAndAnswer(c.status, c.body))
			a := w.is(w.refund("a", small), c.want, c.code)
			described := describe.Describe(a, "")
			testenv.Equal(t, []string{string(described.Output), described.Reference}, []string{c.output, c.reference})
			testenv.Equal(t, strings.Contains(described.Message, "withheld"), i > 0)
			testenv.False(t, strings.Contains(fmt.Sprintf("%s%s", canon.Marshal(described), canon.Marshal(w.events(a))), "private"))
		}
	})
}
