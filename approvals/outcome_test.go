package approvals_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
)

func TestDefiniteRefusalFails(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, idempotent)
		for _, status := range []int{http.StatusBadRequest, http.StatusConflict, http.StatusTooManyRequests} {
			w.shop.next(refuse(status))
			a := w.is(w.refund("a", small), api.StatusFailed, api.CodeToolError)
			testenv.Equal(t, string(describe.Describe(a, "").Output), `{"error":"no"}`)
			testenv.Contains(t, describe.Message(a), strconv.Itoa(status), "It had no effect.")
		}
		w.shop.saw(3, 0)
	})
}

func TestCallThatNeverLeftFails(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, edit{"SHOP_TOKEN", "UNSET_TOKEN"})
		a := w.is(w.refund("a", small), api.StatusFailed, api.CodeToolUnreachable)
		testenv.Contains(t, describe.Message(a), "UNSET_TOKEN")
		w.shop.sawNothing()
	})
}

func TestNothingInTheAnswerStopsASuccessBeingRecorded(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for i, body := range []string{
			"", "a\x00b", "\xff\xfe", `{"a":"\u0000"}`, `"\ud800"`, `{"a":1,"a":2}`, `1e999`, `[123456789012345678901234567890]`, " {} \n",
			nested(canon.MaxDepth), nested(20_000), strings.Repeat("x", egress.MaxAnswer+1),
		} {
			w.shop.next(performAndAnswer(http.StatusOK, body))
			described := describe.Describe(w.is(w.refund("a", small), api.StatusSucceeded), "")
			testenv.Equal(t, described.OutputTruncated, len(body) > egress.MaxAnswer)
			_, err := json.Marshal(described)
			testenv.Must(t, err)
			w.shop.saw(i+1, i+1)
		}
	})
}

func TestDoubtfulCallIsUnknownAndNeverRepeated(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		for order, trouble := range map[string]fault{"a": performAndHangUp, "b": performAndAnswer(http.StatusInternalServerError, "")} {
			w.shop.next(trouble)
			a := w.is(w.refund(order, small), api.StatusUnknown)
			w.is(w.process(w.skipWait(a)), api.StatusUnknown)
			testenv.Contains(t, describe.Message(a), "may have taken effect", "Do not submit it again")
			w.refused(w.cancel(a, w.bot), api.ProblemNotCancellable)
		}
		w.shop.saw(2, 2)
	})
}

func TestReadIsNeverUnknown(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		lookup := proposal("lookup", `{}`)
		w.shop.next(performAndHangUp, refuse(http.StatusInternalServerError), refuse(http.StatusPreconditionFailed))
		w.is(w.propose(lookup), api.StatusFailed, api.CodeToolUnreachable)
		w.is(w.propose(lookup), api.StatusFailed, api.CodeToolError)
		w.is(w.propose(lookup), api.StatusFailed, api.CodeToolError)

		a := w.submit(w.bot, lookup)
		finish := w.processUntil(w.shop.holdCall(behave), a)
		w.is(w.process(w.skipWait(a)), api.StatusFailed, api.CodeToolUnreachable)
		w.is(finish(), api.StatusFailed, api.CodeToolUnreachable)
	})
}

func TestIdempotentCallIsSentAgainUnchanged(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent, conditional)
		w.shop.next(performAndHangUp)
		a := w.is(w.refund("a", small), api.StatusRunning)
		w.is(w.process(a), api.StatusRunning)
		w.waitsFor(w.submit(w.bot, refundOf("a", small)), a)
		w.shop.saw(1, 1)

		w.shop.change("a", func(o *order) { o.Region = "us" })
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		calls := w.shop.saw(2, 1)
		testenv.Equal(t, calls[1], calls[0])
		testenv.Equal(t, w.history(a), "submitted approved running attempt_uncertain resent succeeded")
	})
}

func TestIdempotentCallIsNotSentAgainAfterAnHour(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, idempotent)
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdCall(performAndHangUp), a)
		w.set(a, "started_at", w.reload(a).StartedAt.Add(-time.Hour))
		testenv.Contains(t, w.is(finish(), api.StatusUnknown).Detail, "connection broke")
		w.shop.saw(1, 1)
	})
}

func TestRefusalOfALaterAttemptProvesNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, idempotent, conditional)
		for order, status := range map[string]int{"a": http.StatusConflict, "b": http.StatusPreconditionFailed, "c": http.StatusTooManyRequests} {
			w.shop.next(performAndHangUp, refuse(status), refuse(status))
			a := w.refund(order, small)
			w.is(w.process(w.skipWait(a)), api.StatusRunning)
			testenv.Equal(t, w.is(w.process(w.skipWait(a)), api.StatusUnknown).Revision, 1)
		}
		w.shop.saw(9, 3)
	})
}

func TestDeadWorkersCallIsUnknownUntilItsLateSuccess(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.submit(w.bot, refundOf("a", small))
		finish := w.processUntil(w.shop.holdCall(behave), a)
		w.is(w.process(a), api.StatusRunning)
		w.is(w.process(w.skipWait(a)), api.StatusUnknown)
		retry := w.waitsFor(w.submit(w.bot, refundOf("a", small)), a)
		w.refused(w.resolve(a, w.admin, api.StatusFailed), api.ProblemCallUnderWay)

		testenv.Contains(t, w.is(finish(), api.StatusSucceeded).LateAnswer, "200 OK")
		testenv.Equal(t, w.history(a), "submitted approved running unknown late_answer succeeded")
		w.is(w.process(retry), api.StatusPending, api.CodeLikelyDuplicate)
		w.shop.saw(1, 1)
	})
}

func TestDeadWorkersIdempotentCallIsSentAgain(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdCall(behave), a)
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		w.is(finish(), api.StatusSucceeded)

		calls := w.shop.saw(2, 1)
		testenv.Equal(t, calls[1], calls[0])
		testenv.Contains(t, w.history(a), "running resent succeeded late_answer")
	})
}

func TestLateRefusalSettlesNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdCall(refuse(http.StatusPreconditionFailed)), a)
		w.process(w.skipWait(a))
		testenv.Contains(t, w.is(finish(), api.StatusUnknown).LateAnswer, "412")
		w.shop.saw(1, 0)
	})
}

func TestLateSuccessAfterAResolutionIsShownButChangesNoStatus(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdCall(behave), a)
		w.process(w.skipWait(a))
		w.pass(a, "in_flight_until")
		testenv.Must(t, w.resolve(a, w.rex, api.StatusFailed))

		w.is(finish(), api.StatusFailed, api.CodeResolved)
		testenv.Contains(t, w.card(a, w.rex).Action.LateAnswer, "200 OK")
		testenv.Contains(t, w.history(a), "unknown failed late_answer")
	})
}

func TestALateAnswerIsMaskedAndNeverWrittenAfterErasure(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		// The cause of an answer names its status, which stands in here for a value that a tool echoes.
		w.publish(usualRules, edit{"amount: {type: number}}}", "amount: {type: number}, card: {}}}\n    sensitive: [card]"})
		for _, erased := range []bool{false, true} {
			a := w.submit(w.bot, proposal("refund", `{"order": "a", "amount": 10, "card": "Payment Required"}`))
			finish := w.processUntil(w.shop.holdCall(refuse(http.StatusPaymentRequired)), a)
			w.process(w.skipWait(a))
			w.pass(a, "in_flight_until")
			testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
			want := "Attempt 1 reported late: the tool answered 402 ••••."
			if erased {
				_, err := w.Erase(w.ctx, w.admin, a.ID)
				testenv.Must(t, err)
				want = ""
			}
			testenv.Equal(t, finish().LateAnswer, want)
		}
		w.rowsAgreeWithTheLog()
	})
}
