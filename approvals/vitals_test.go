package approvals_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func (w *world) vitals() reports.Vitals {
	w.t.Helper()
	vitals, err := w.reporter().Vitals(w.ctx)
	testenv.Must(w.t, err)
	return vitals
}

func TestVitalsCountAndTimeWhatWaits(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		ago := func(hours time.Duration) models.Instant { return models.InstantOf(time.Now().Add(-hours * time.Hour)) }
		testenv.Less(t, 0, w.vitals().SealLag)
		testenv.Must(t, w.log.Seal(w.ctx))
		testenv.Equal(t, w.vitals(), reports.Vitals{})

		w.unknown("c")
		w.propose(proposal("made_up", `{}`))
		w.propose(proposal("invented", `{}`))
		pending, approved := w.refund("a", medium), w.approved("b")
		w.set(pending, "parked_at", ago(3))
		w.set(approved, "parked_at", approved.DecidedAt.Add(-5*time.Hour))
		w.set(approved, "created_at", ago(5))
		v := w.vitals()
		testenv.Equal(t, v.Census, []reports.Headcount{
			{Tool: reports.OtherTool, Status: api.StatusDenied, Actions: 2},
			{Tool: "refund", Status: api.StatusApproved, Actions: 1},
			{Tool: "refund", Status: api.StatusPending, Actions: 1},
			{Tool: "refund", Status: api.StatusUnknown, Actions: 1},
		})
		testenv.Equal(t, v.OldestPending.Round(time.Hour), 3*time.Hour)
		testenv.Equal(t, v.Decisions, []time.Duration{5 * time.Hour})
		// The time that it spent with people is not the workers' fault.
		testenv.True(t, v.QueueLag > 0 && v.QueueLag < time.Hour)

		w.set(approved, "moved_at", ago(2))
		testenv.Equal(t, w.vitals().QueueLag.Round(time.Hour), 2*time.Hour)
		w.set(approved, "busy_until", ago(-1))
		testenv.Equal(t, w.vitals().QueueLag, 0)

		w.set(approved, "decided_at", ago(25))
		testenv.Equal(t, len(w.vitals().Decisions), 0)
		w.set(approved, "decided_at", approved.DecidedAt)
	})
}

func TestAWorkerNamesTheSecretsThatItLacks(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		holding := func(value string) executor.Config {
			return executor.Config{Secret: func(string) (string, bool) { return value, true }}
		}
		w.join(holding(shopToken))
		testenv.Lacks(t, w.warnings(), "lacks")
		leave := w.join(holding(""))
		testenv.Contains(t, w.warnings(), "lacks SHOP_TOKEN, which")
		testenv.Equal(t, w.vitals().Workers, 2)
		testenv.Contains(t, leave(), "lacks SHOP_TOKEN")
		testenv.Lacks(t, w.warnings(), "lacks")
	})
}

func TestOnlyCommittedMovesAreLogged(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var log strings.Builder
		w.LogMoves(slog.New(slog.NewTextHandler(&log, nil)))
		pending := w.refund("a", medium)
		testenv.Contains(t, log.String(), "action="+pending.ID+` from="" status=submitted`, "action="+pending.ID+" from=submitted status=pending")

		log.Reset()
		mend := w.breakAudit()
		testenv.True(t, w.cancel(pending, w.bot) != nil)
		mend()
		testenv.Equal(t, log.String(), "")
		testenv.Must(t, w.cancel(pending, w.bot))
		testenv.Contains(t, log.String(), "from=pending status=cancelled")
	})
}
