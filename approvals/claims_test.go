package approvals_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// waitsFor has a worker try the action, and checks that it is held up by the blocker.
func (w *scene) waitsFor(a, blocker *models.Action) *models.Action {
	w.t.Helper()
	a = w.is(w.process(a), api.StatusApproved)
	testenv.Equal(w.t, a.BlockedBy, blocker.ID)
	return a
}

func mergeOf(from, into string) api.Submission {
	return proposal("merge", fmt.Sprintf(`{"from": %q, "into": %q}`, from, into))
}

func TestWritesToOneTargetRunInTheOrderOfApproval(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		third, second, first := w.refund("a", 300), w.refund("a", 200), w.refund("a", 101)
		for _, a := range []*models.Action{first, second, third} {
			w.approve(a, w.rex)
		}
		testenv.Contains(t, describe.Message(w.waitsFor(third, first)), "waiting for "+first.ID)
		w.waitsFor(second, first)
		w.shop.sawNothing()

		stop := w.run(w.worker)
		testenv.Equal(t, w.await(third, api.StatusSucceeded).BlockedBy, "")
		stop()
		for i, c := range w.shop.saw(3, 3) {
			testenv.Equal(t, c.Key, ids(first, second, third)[i]+"-1")
		}
	})
}

func TestWaiterIsCheckedAgainstWhatItsBlockerDid(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		first, second := w.approve(w.refund("a", 3000), w.sam, w.fay), w.approve(w.refund("a", 3000), w.sam, w.fay)
		finish := w.processUntil(w.shop.holdCall(behave), first)
		w.waitsFor(second, first)
		w.is(w.refund("b", small), api.StatusSucceeded)
		w.is(finish(), api.StatusSucceeded)

		w.is(w.process(second), api.StatusDenied, api.CodeRequirementFailed)
		w.shop.saw(2, 2)
	})
}

func TestTargetsAreTakenAllOrNone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		blocker := w.approved("b")
		merge := w.waitsFor(w.submit(w.bot, mergeOf("a", "b")), blocker)
		var held int64
		testenv.Must(t, w.db.Read(w.ctx).Model(&models.Claim{}).Where("held AND action_id = ?", merge.ID).Count(&held).Error)
		testenv.Equal(t, held, 0)
		later := w.waitsFor(w.submit(w.bot, refundOf("a", small)), merge)
		w.shop.sawNothing()

		testenv.Must(t, w.cancel(blocker, w.bot))
		finish := w.processUntil(w.shop.holdCall(behave), merge)
		w.waitsFor(later, merge)
		w.waitsFor(w.submit(w.bot, refundOf("b", small)), merge)
		w.is(finish(), api.StatusSucceeded)
		w.is(w.process(later), api.StatusSucceeded)
	})
}

func TestCrossedTargetsNeverDeadlockOrOverlap(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var busy sync.Mutex
		alone := func(rw http.ResponseWriter, perform func() int) {
			if !busy.TryLock() {
				t.Error("two writes to one target overlapped")
				return
			}
			defer busy.Unlock()
			behave(rw, perform)
		}
		var actions []*models.Action
		for range 3 {
			for _, pair := range [][2]string{{"a", "b"}, {"b", "a"}, {"b", "c"}, {"c", "a"}} {
				w.shop.next(alone)
				actions = append(actions, w.submit(w.bot, mergeOf(pair[0], pair[1])))
			}
		}
		stop, stopOther := w.run(w.worker), w.run(w.newWorker(frozen()))
		for _, a := range actions {
			w.await(a, api.StatusSucceeded)
		}
		stop()
		stopOther()
		w.shop.saw(len(actions), len(actions))
	})
}

func TestConsultedTargetTakesNoLease(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		w.publish(usualRules, edit{"lock: true", "lock: false"})
		blocker := w.approved("b")
		w.is(w.propose(mergeOf("a", "b")), api.StatusSucceeded)
		w.waitsFor(w.submit(w.bot, mergeOf("b", "a")), blocker)
		w.shop.saw(1, 1)
	})
}

func TestTargetThatBecomesLockedIsWaitedFor(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, edit{"lock: true", "lock: false"})
		onA, onB := w.approved("a"), w.unknown("b")
		merge := w.waitsFor(w.submit(w.bot, mergeOf("a", "b")), onA)
		w.publish(usualRules)
		testenv.Must(t, w.cancel(onA, w.bot))

		w.is(w.process(merge), api.StatusApproved)
		w.waitsFor(merge, onB)
		w.shop.saw(1, 1)
	})
}

func TestToolWithNoTargetTakesTurnsByItsArguments(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.shop.next(performAndHangUp)
		first := w.is(w.propose(proposal("notify", `{"to": ["ann"]}`)), api.StatusUnknown)
		w.waitsFor(w.submit(w.bot, proposal("notify", `{"to":["ann"]}`)), first)
		w.is(w.propose(proposal("notify", `{"to": ["bob"]}`)), api.StatusSucceeded)
		w.shop.saw(2, 2)
	})
}

func TestReadsTakeNoLease(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		finish := w.processUntil(w.shop.holdCall(behave), w.submit(w.bot, proposal("lookup", `{}`)))
		w.is(w.propose(proposal("lookup", `{}`)), api.StatusSucceeded)
		w.is(finish(), api.StatusSucceeded)
	})
}

func TestActionBackInReviewOrExpiredFreesItsTarget(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		changed, late := w.approved("a"), w.approved("a")
		waiter := w.waitsFor(w.submit(w.bot, refundOf("a", small)), changed)
		w.shop.changeCard("a")
		w.is(w.process(changed), api.StatusPending, api.CodeTargetChanged)
		w.waitsFor(waiter, late)
		w.pass(late, "run_by")
		testenv.Must(t, w.worker.Sweep(w.ctx))
		w.is(w.process(waiter), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestAnActionThatQueuesForOtherTargetsLogsItsNewAmount(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		blocker := w.approved("a")
		a := w.waitsFor(w.submit(w.bot, refundOf("a", small)), blocker)
		testenv.Must(t, w.cancel(blocker, w.bot))
		w.publish(usualRules, edit{`key: "order:`, `key: "sale:`}, edit{"amount: args.amount", "amount: args.amount * 2"})
		testenv.Equal(t, w.is(w.process(a), api.StatusApproved).AmountMinor, 2000)
		testenv.Contains(t, string(w.events(a, audit.Requeued)[0].Details), `"minor":2000`)
		w.rowsAgreeWithTheLog()
		w.set(a, "amount_minor", 1)
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "its amount is 1")
	})
}
