package approvals_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/toolcall"
)

// reconciled gives the refund tool a look-up, which the shop counts as a call with no effect.
var reconciled = refundWith(`reconcile:
        url: "SHOP/tools/lookup/{{ args.order }}?key={{ idempotency_key }}"
        headers: {Authorization: "Bearer ${SHOP_TOKEN}"}
        succeeded_when: body.refunds.exists(r, r.state == "paid" && r.amount == amount)
        failed_when: body.refunds.exists(r, r.state == "void")
        output: body.refunds[0]`)

const (
	paidRecord = `{"amount":10,"id":"r1","state":"paid"}`
	voidRecord = `{"amount":10,"id":"r1","state":"void"}`
)

func records(list string) fault { return performAndAnswer(http.StatusOK, `{"refunds": [`+list+`]}`) }

func TestLookupSettlesAndHoldsBackTheRetries(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		a := w.unknown("a")
		testenv.Contains(t, describe.Message(a), "Do not submit it again", "looking it up")
		waiter := w.is(w.refund("a", small+1), api.StatusApproved)
		w.publish(usualRules) // The look-up is the stored call's.

		w.shop.next(records(paidRecord))
		a = w.is(w.process(a), api.StatusSucceeded, api.CodeReconciled)
		testenv.Contains(t, describe.Message(a), "a look-up settled it", "Do not submit it again.")
		testenv.Equal(t, []string{string(a.Output), a.Reference}, []string{paidRecord, "r1"})
		testenv.False(t, a.Attention)

		w.is(w.process(waiter), api.StatusPending, api.CodeLikelyDuplicate)
		retry := w.is(w.refund("a", small), api.StatusPending, api.CodeLikelyDuplicate)
		w.is(w.refund("a", small+2), api.StatusPending, api.CodeLikelyDuplicate)
		calls := w.shop.saw(2, 1)
		testenv.Equal(t, calls[1], call{Path: "/tools/lookup/a?key=" + calls[0].Key, Authorization: "Bearer " + shopToken})
		w.is(w.process(w.approve(retry, w.rex)), api.StatusSucceeded)

		// Another target's refund is no retry, and nor is one that comes much later.
		w.is(w.refund("b", small), api.StatusSucceeded)
		w.pass(a, "finished_at")
		w.is(w.refund("a", small), api.StatusSucceeded)
		w.set(a, "finished_at", a.FinishedAt)
	})
}

func TestLookupThatProvesNothingBacksOffAndEnds(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, reconciled)
		for i, answers := range [][]fault{
			{records(""), refuse(http.StatusNotFound), performAndAnswer(500, `{"refunds": [`+voidRecord+`]}`)},
			{records(paidRecord + "," + voidRecord), performAndAnswer(200, "<html>"), records(`{"state": "paid", "amount": 11}`)},
		} {
			a := w.unknown([]string{"a", "b"}[i])
			w.shop.next(answers...)
			for n := range answers {
				w.process(a)
				a = w.is(w.process(a), api.StatusUnknown) // A repeated job does not cut the pause short.
				testenv.Equal(t, len(w.events(a, audit.LookedUp)), n+1)
				if testenv.Equal(t, a.DueAt != 0, n < 2); n < 2 {
					w.skipWait(a)
				}
			}
			testenv.Contains(t, describe.Message(a), "a person must find out")
			w.shop.saw(4*(i+1), i+1)
		}
	})
}

func TestLookupProvesFailureOnlyOnceNothingIsUnderWay(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		w.shop.next(func(http.ResponseWriter, func() int) { panic(http.ErrAbortHandler) }, records(voidRecord))
		a := w.is(w.process(w.process(w.approved("a"))), api.StatusUnknown)

		// The call's time runs out while this look-up is on its way, so what it read may be from before.
		finish := w.processUntil(w.shop.holdCall(records(voidRecord)), w.skipWait(a))
		w.pass(a, "in_flight_until")
		w.is(finish(), api.StatusUnknown)

		w.shop.next(records(voidRecord))
		a = w.is(w.process(w.skipWait(a)), api.StatusFailed, api.CodeReconciled)
		testenv.Contains(t, describe.Message(a), "a look-up settled it", "It had no effect.")
		testenv.True(t, a.Attention)
		w.shop.saw(4, 0)
	})
}

func TestPersonResolvesDuringALookup(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		a := w.unknown("a")
		finish := w.processUntil(w.shop.holdCall(records(voidRecord)), a)
		w.process(a) // The lease keeps a second worker off.
		testenv.Must(t, w.resolve(a, w.admin, api.StatusSucceeded))
		testenv.Equal(t, w.is(finish(), api.StatusSucceeded).DecidedBy, "admin@example.com")
		w.shop.saw(2, 1)
	})
}

func TestLookupThatContradictsAPersonIsShown(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, reconciled)
		a := w.unknown("a")
		finish := w.processUntil(w.shop.holdCall(records(paidRecord)), a)
		testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
		a = w.is(finish(), api.StatusFailed, api.CodeResolved)
		testenv.True(t, a.Attention)
		testenv.Contains(t, a.LateAnswer, "look-up", "records show the call")
	})
}

func TestForgedLookupIsNotSent(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		a := w.unknown("a")
		w.set(a, "stored_call", fmt.Appendf(nil, "%s ", a.StoredCall))
		testenv.Equal(t, w.is(w.process(a), api.StatusUnknown).DueAt, 0)
		w.shop.saw(1, 1)
	})
}

func TestRunningWorkerLooksUpAtOnce(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		w.shop.next(performAndHangUp, records(paidRecord))
		defer w.run(w.worker)()
		a := w.await(w.submit(w.bot, refundOf("a", small)), api.StatusSucceeded)
		testenv.Equal(t, w.history(a), "submitted approved running attempt_uncertain unknown succeeded")
		w.shop.saw(2, 1)
	})
}

func TestAnAcceptedCallWithNoLookupSaysThatItIsNotConfirmed(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.shop.next(performAndAnswer(http.StatusAccepted, `{"state":"queued"}`))
		a := w.is(w.refund("a", small), api.StatusSucceeded, api.CodeAccepted)
		testenv.Contains(t, toolcall.Text(describe.Describe(a, "")), "accepted and not confirmed", "Do not submit it again", "queued")
		w.rowsAgreeWithTheLog()
	})
}

func TestAnAcceptedCallIsFollowedToItsEnd(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, reconciled, idempotent)
		for order, c := range map[string]struct {
			last   string
			status api.Status
			code   api.Code
		}{
			"a": {paidRecord, api.StatusSucceeded, api.CodeReconciled},
			"b": {voidRecord, api.StatusFailed, api.CodeReconciled},
			"c": {"", api.StatusUnknown, "unknown"},
		} {
			w.shop.next(performAndAnswer(http.StatusAccepted, `{"state":"queued"}`), records(""), refuse(500), records(c.last))
			a := w.is(w.refund(order, small), api.StatusRunning, api.CodeAccepted)
			waiter := w.is(w.refund(order, small+1), api.StatusApproved)
			testenv.Equal(t, waiter.BlockedBy, a.ID)
			for range frozen().LookUp {
				w.is(w.process(w.skipWait(a)), api.StatusRunning, api.CodeAccepted)
				w.process(a) // A repeated job neither cuts the pause short nor sends the call again.
			}
			testenv.Contains(t, describe.Message(w.reload(a)), "has not confirmed it", "do not submit it again")
			w.rowsAgreeWithTheLog()
			a = w.is(w.process(w.skipWait(a)), c.status, c.code)
			testenv.Equal(t, a.DueAt, 0)
			testenv.Must(t, w.cancel(waiter, w.bot))
		}
		w.shop.saw(12, 3)
		w.rowsAgreeWithTheLog()
	})
}

func TestALateAcceptanceOfWhatWasResolvedAsFailedNeedsAttention(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(usualRules, reconciled)
		a := w.submit(w.bot, refundOf("a", small))
		finish := w.processUntil(w.shop.holdCall(performAndAnswer(http.StatusAccepted, "")), a)
		w.is(w.process(w.skipWait(a)), api.StatusUnknown)
		w.pass(a, "in_flight_until")
		testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
		testenv.True(t, finish().Attention)
	})
}
