package approvals_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestAHangingToolDoesNotHoldUpOtherWork(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		timing := frozen()
		timing.Slots, timing.Sweep = 8, time.Hour // Only a freed slot can start what was set aside.
		var gates []*gate
		var stuck []*models.Action
		approved := w.refund("a", medium)
		w.restart()
		for n := range timing.Slots + 2 {
			stuck = append(stuck, w.submit(w.bot, proposal("notify", fmt.Sprintf(`{"to": [%d]}`, n))))
		}
		for range 2 {
			gates = append(gates, w.shop.holdCall(behave))
		}
		stop := w.run(w.newWorker(timing))
		for _, g := range gates {
			g.awaitArrival()
		}

		w.await(w.approve(approved, w.rex), api.StatusSucceeded)
		w.await(w.submit(w.otherBot, refundOf("b", small)), api.StatusSucceeded)
		w.shop.saw(len(gates)+2, 2)
		for _, g := range gates {
			g.open()
		}
		for _, a := range stuck {
			w.await(a, api.StatusSucceeded)
		}
		stop()
		w.shop.saw(len(stuck)+2, len(stuck)+2)
	})
}

func TestABacklogDoesNotKeepOthersOutOfTheSweep(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		lost := []*models.Action{w.approved("a"), w.submit(w.otherBot, refundOf("b", small))}
		backlog := slices.Repeat([]models.Action{*w.submit(w.bot, proposal("no_such_tool", "{}"))}, 600)
		for n := range backlog {
			backlog[n].ID, backlog[n].DueAt = models.NewID(models.ActionIDPrefix, models.Instant(n)), 1
		}
		testenv.Must(t, w.db.Write(w.ctx, func(tx *models.Tx) error { return tx.CreateInBatches(backlog, 10).Error }))
		dbtest.Exec(t, w.db, "UPDATE actions SET due_at = 2 WHERE id IN ?", ids(lost...))

		w.restart()
		timing := frozen()
		timing.Sweep = time.Hour // There is one batch, at the start.
		stop := w.run(w.newWorker(timing))
		for _, a := range lost {
			w.await(a, api.StatusSucceeded)
		}
		stop()
	})
}

func TestTheLimitOfOpenActions(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		const most = 3
		w.LimitOpenActions(most)
		submit := func(key string, amount float64) (*models.Action, error) {
			a, _, err := w.Submit(w.ctx, w.bot, refundOf("a", amount), key)
			return a, err
		}
		w.is(w.refund("c", small), api.StatusSucceeded)
		w.approved("b")
		w.refund("c", medium)
		last, err := submit("last", medium)
		testenv.Must(t, err)

		for _, key := range []string{"", "new"} {
			_, err = submit(key, medium)
			w.refused(err, api.ProblemTooManyOpen, "open actions (3)")
		}
		_, err = submit("last", large)
		w.refused(err, api.ProblemIdempotencyConflict)
		again, err := submit("last", medium)
		testenv.Must(t, err)
		testenv.Equal(t, again.ID, last.ID)
		w.submit(w.otherBot, refundOf("a", medium))

		testenv.Must(t, w.cancel(last, w.bot))
		testenv.Eventually(t, "there is room again", func() bool {
			_, err := submit("new", medium)
			return err == nil
		})

		// Submissions that race may pass it by those that are being stored, and no more.
		w.LimitOpenActions(most + 10)
		var accepted atomic.Int32
		testenv.Eventually(t, "the room is used up", func() bool {
			together(40, func(int) error {
				_, err := submit("", medium)
				if err == nil {
					accepted.Add(1)
				}
				return err
			})
			return accepted.Load() >= 10
		})
		page, err := w.List(w.ctx, w.bot, inbox.ListQuery{Statuses: []api.Status{api.StatusSubmitted}, Limit: 100})
		testenv.Must(t, err)
		testenv.Equal(t, len(page.Items), 1+int(accepted.Load()))
		testenv.Less(t, accepted.Load(), 10+8)
	})
}

func TestAHungDatabaseFailsCallersAndThenRecovers(t *testing.T) {
	t.Parallel()
	relay, err := throwaway.NewRelay(t.Context(), testenv.PostgresURL(t))
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, relay.Close()) })
	db, err := models.OpenPostgres(t.Context(), relay.URL)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = db.Close() }) // A connection that was cut cannot say goodbye.
	// Slow is not hung.
	testenv.Must(t, db.Read(t.Context()).Exec("SELECT pg_sleep(5)").Error)

	w := newWorld(t, db)
	w.publish(usualRules)
	g, called := w.shop.holdCall(behave), w.submit(w.bot, refundOf("a", small))
	stop := w.run(w.worker)
	g.awaitArrival()
	relay.Hang()
	g.open()
	// More callers than connections, and none has a deadline of its own.
	for _, err := range together(40, func(int) error {
		_, _, err := w.Submit(w.ctx, w.bot, refundOf("b", small), "")
		return err
	}) {
		if !models.Unavailable(err) {
			t.Fatalf("got %v, want the database to be unavailable", err)
		}
	}

	relay.Mend()
	testenv.Eventually(t, "the database answers", func() bool { return db.Ping(w.ctx) == nil })
	w.await(called, api.StatusSucceeded)
	w.await(w.submit(w.bot, refundOf("b", small)), api.StatusSucceeded)
	stop()
	w.shop.saw(2, 2)
}
