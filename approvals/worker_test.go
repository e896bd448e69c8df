package approvals_test

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestSweeperRecoversLostJobs(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		submitted, approved := w.submit(w.bot, refundOf("a", small)), w.approved("b")
		w.restart()
		stop := w.run(w.worker)
		w.await(submitted, api.StatusSucceeded)
		w.await(approved, api.StatusSucceeded)
		testenv.Eventually(t, "the worker seals the log", func() bool {
			return !slices.ContainsFunc(w.events(approved), func(e api.Event) bool { return e.Position == nil })
		})
		stop()
		w.shop.saw(2, 2)
	})
}

func TestRestartKeepsTheVoteAndTheDeadline(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		before := w.approve(w.refund("a", large), w.sam)
		w.restart()
		w.publish(usualRules)
		stop := w.run(w.worker)
		testenv.Equal(t, describe.Describe(w.reload(before), ""), describe.Describe(before, ""))
		w.await(w.approve(before, w.fay), api.StatusSucceeded)
		stop()
		w.shop.saw(1, 1)
	})
}

func TestSweeperResendsAnIdempotentCall(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		timing := frozen()
		timing.Resend = []time.Duration{time.Millisecond, time.Millisecond}
		w.shop.next(performAndHangUp, refuse(http.StatusServiceUnavailable))
		stop := w.run(w.newWorker(timing))
		w.await(w.submit(w.bot, refundOf("a", small)), api.StatusSucceeded)
		stop()
		w.shop.saw(3, 1)
	})
}

func TestSlowToolSeesOneCallFromTwoWorkers(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		timing := frozen()
		timing.Lease = 3 * time.Second
		g, a := w.shop.holdCall(behave), w.approved("a")
		stop, stopOther := w.run(w.newWorker(timing)), w.run(w.newWorker(timing))
		g.awaitArrival()
		testenv.Eventually(t, "the call has lasted three leases", func() bool {
			a = w.is(a, api.StatusRunning)
			return a.BusyUntil.Sub(a.StartedAt) >= 4*timing.Lease
		})
		g.open()
		w.await(a, api.StatusSucceeded)
		stop()
		stopOther()
		w.shop.saw(1, 1)
	})
}

func TestWorkerThatLostItsLeaseWhileCheckingSendsNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		finishStalled := w.processUntil(w.shop.holdRead(), a)
		finishOther := w.processUntil(w.shop.holdRead(), w.skipWait(a))
		w.is(finishStalled(), api.StatusApproved)
		w.shop.sawNothing()

		w.is(finishOther(), api.StatusSucceeded)
		w.shop.saw(1, 1)
		testenv.Equal(t, len(w.events(a, audit.Became(api.StatusRunning))), 1)
	})
}

func TestWorkerWhoseLeaseLapsesJustBeforeTheCallSendsNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a, timing := w.approved("a"), frozen()
		timing.Lease = time.Microsecond
		testenv.Must(t, w.newWorker(timing).Process(w.ctx, a.ID))
		testenv.Contains(t, w.history(w.is(a, api.StatusApproved)), "running approved")
		w.shop.sawNothing()

		w.is(w.process(a), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestStoppingWaitsForTheCallAndRecordsIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		ctx, stop := context.WithCancel(w.ctx)
		defer stop()
		g, a := w.shop.holdCall(behave), w.approved("a")
		wait := w.background(func() error { return w.worker.Run(ctx) })
		g.awaitArrival()
		stop()
		later := w.submit(w.bot, refundOf("b", small))
		g.open()

		testenv.Must(t, wait())
		w.is(a, api.StatusSucceeded)
		w.is(later, api.StatusSubmitted)
		w.shop.saw(1, 1)
	})
}

func TestStoppingDuringTheLastCheckGivesTheActionBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		w.restart()
		g := w.shop.holdRead()
		stop := w.run(w.worker)
		w.skipWait(a)
		g.awaitArrival()
		stop()
		testenv.Equal(t, w.is(a, api.StatusApproved).ReadFailures, 0)
		w.shop.sawNothing()
		w.is(w.process(a), api.StatusSucceeded)
	})
}

func TestJobForNoActionIsHarmless(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, id := range []string{"", "\x00", models.NewID(models.ActionIDPrefix, 1)} {
			testenv.Must(t, w.worker.Process(w.ctx, id))
			_, err := w.Get(w.ctx, w.admin, id)
			w.refused(err, api.ProblemNotFound)
			w.refused(w.vote(&models.Action{ID: id}, w.rex, api.Approve), api.ProblemNotFound)
			w.refused(w.vote(&models.Action{ID: id}, w.bot, api.Approve), api.ProblemForbidden)
		}
	})
}

func TestASlowLastCheckIsMadeByOneWorker(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), a)
		testenv.Eventually(t, "the worker has renewed the lease", func() bool { return w.reload(a).BusyUntil != 0 })
		var reread atomic.Bool
		w.shop.locked(func() { w.shop.onRead = func() { reread.Store(true) } })
		w.process(a)
		finish()
		testenv.False(t, reread.Load())
	})
}
