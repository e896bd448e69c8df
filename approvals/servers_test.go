package approvals_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// onLog is a log that calls a function for each line.
type onLog func()

func (f onLog) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

func TestAnySignOfLifeFromAnotherServerHoldsAnEarlierPolicyBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		// An editor has saved the earlier file with other line endings.
		earlier, later := w.load(strings.ReplaceAll(usualRules, "\n", "\r\n")+"\r\n# Saved.\r\n"), w.publish(askTwo)
		for name, showLife := range map[string]func(*admin.Presence){
			"back from an outage": func(p *admin.Presence) { testenv.Must(t, p.Report(w.ctx, func(*models.Server) {})) },
			"stopping":            func(p *admin.Presence) { p.Withdraw(w.ctx) },
		} {
			holder := w.NewPresence(name, testenv.Logger(t))
			_, _, err := holder.PublishAtStart(w.ctx, later)
			testenv.Must(t, err)
			dbtest.Exec(t, w.db, "UPDATE servers SET seen_at = seen_at - ?", time.Hour.Microseconds())

			// The starter logs once it has begun to watch.
			var other sync.WaitGroup
			watching := onLog(func() { other.Go(func() { showLife(holder) }) })
			starter := w.NewPresence("starter", slog.New(slog.NewTextHandler(watching, nil)))
			published, heldBack, err := starter.PublishAtStart(w.ctx, earlier)
			other.Wait()
			testenv.Must(t, err)
			testenv.False(t, published)
			testenv.True(t, heldBack)
			inForce, err := w.Policy(w.ctx)
			testenv.Must(t, err)
			testenv.Equal(t, inForce.Version, later.Version)
			testenv.Contains(t, w.warnings(), "The server on starter started with an earlier policy")
			holder.Withdraw(w.ctx)
			starter.Withdraw(w.ctx)
		}
	})
}

func TestAServerThatStartsMendsATamperedPolicyWhoeverElseRuns(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		_, _, err := w.NewPresence("holder", testenv.Logger(t)).PublishAtStart(w.ctx, w.load(usualRules+"\n# later"))
		testenv.Must(t, err)
		dbtest.Exec(t, w.db, "UPDATE publications SET seal = 'forged'")
		published, _, err := w.NewPresence("starter", testenv.Logger(t)).PublishAtStart(w.ctx, w.load(usualRules))
		testenv.Must(t, err)
		testenv.True(t, published)
	})
}
