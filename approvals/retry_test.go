package approvals_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
)

func busy(status int, retryAfter string) fault {
	return func(w http.ResponseWriter, _ func() int) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

// nextTry returns how long after its last event the action is taken up again.
func (w *scene) nextTry(a *models.Action) time.Duration {
	w.t.Helper()
	events := w.events(a)
	return w.reload(a).BusyUntil.Time().Sub(events[len(events)-1].At)
}

// waitsAbout checks that the action's next try is half to one and a half pauses away, after any wait that was asked for.
func (w *scene) waitsAbout(a *models.Action, pause, asked time.Duration) {
	w.t.Helper()
	least := max(pause/2, asked)
	testenv.AtMost(w.t, least, w.nextTry(a))
	testenv.AtMost(w.t, w.nextTry(a), least+pause)
}

// tryAgain makes the further tries that a reviewed action gets before a missing target denies it.
func (w *scene) tryAgain(a *models.Action) *models.Action {
	for range len(frozen().Reread) + 1 {
		a = w.process(w.skipWait(a))
	}
	return a
}

// brisk gives the world a worker with the pauses of a real deployment, which the test still skips.
func (w *world) brisk() {
	timing := approvals.DefaultTiming()
	timing.Lease = time.Hour
	w.worker = w.newWorker(timing)
}

func TestAnApprovedActionOutlastsAnUnreadableTarget(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.brisk()
		a := w.approved("a")
		w.shop.setUnreadable(true)
		for _, millis := range []time.Duration{1000, 2000, 4000, 7500, 15_000, 30_000, 30_000} {
			w.is(w.process(w.skipWait(a)), api.StatusApproved)
			w.waitsAbout(a, millis*time.Millisecond, 0)
		}
		testenv.Contains(t, describe.Message(w.reload(a)), "waiting to try again", "503", "do not submit it again")
		w.rowsAgreeWithTheLog()

		w.shop.setUnreadable(false)
		done := w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		testenv.Equal(t, []any{done.RunBy, done.Delay}, []any{a.RunBy, ""})
		w.shop.saw(1, 1)
	})
}

func TestTriesGoOnUntilTheRunWindowEndsAndNoLonger(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approved("a")
		w.shop.setUnreadable(true)
		testenv.Less(t, w.process(a).BusyUntil, a.RunBy) // The pause of an hour is cut short.
		w.pass(a, "run_by")
		a = w.is(w.process(w.skipWait(a)), api.StatusExpired, api.CodeRunWindowExpired)
		testenv.Contains(t, describe.Message(a), "could not be run in time", "503", "Nothing was executed")
		testenv.True(t, a.Attention)
		w.shop.sawNothing()
	})
}

func TestAnEditOutlastsAnUnreadableTarget(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		kept, lost := w.refund("a", medium), w.refund("b", medium)
		w.shop.setUnreadable(true)
		for _, a := range []*models.Action{kept, lost} {
			_, err := w.Edit(w.ctx, w.sam, a.ID, api.Edit{ReviewDigest: a.ReviewDigest, Arguments: []byte(`{"amount": 400}`)})
			testenv.Must(t, err)
			for range 5 {
				w.is(w.process(w.skipWait(a)), api.StatusSubmitted)
			}
		}
		testenv.Contains(t, describe.Message(w.reload(kept)), "Waiting to be checked", "503")
		w.pass(lost, "review_by")
		w.pass(lost, "moved_at")
		w.is(w.process(w.skipWait(lost)), api.StatusFailed, api.CodeTargetUnavailable)
		w.shop.setUnreadable(false)
		w.is(w.process(w.skipWait(kept)), api.StatusPending, api.CodeEdited)
	})
}

func TestAnApprovedCallThatIsPutOffIsCheckedAfreshAndSentAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.brisk()
		a, changed := w.approved("a"), w.approved("b")
		w.shop.next(busy(429, "20"), busy(429, ""), busy(429, "1"))
		for i, asked := range []time.Duration{20, 0, 1} {
			w.is(w.process(w.skipWait(a)), api.StatusApproved)
			w.waitsAbout(a, time.Second<<i, asked*time.Second)
		}
		w.process(a) // A repeated job does not cut the pause short.
		testenv.Contains(t, describe.Message(w.reload(a)), "waiting to try again", "429")
		w.rowsAgreeWithTheLog()
		testenv.Equal(t, w.is(w.process(w.skipWait(a)), api.StatusSucceeded).RunBy, a.RunBy)
		calls := w.shop.saw(4, 1)
		testenv.Equal(t, calls[3], calls[0])

		w.shop.next(busy(429, "1"))
		w.process(changed)
		w.shop.changeCard("b")
		w.is(w.process(w.skipWait(changed)), api.StatusPending, api.CodeTargetChanged)

		w.shop.next(busy(429, "1"))
		w.is(w.refund("c", small), api.StatusFailed, api.CodeToolError) // No one approved it.
		w.shop.saw(6, 1)
		w.rowsAgreeWithTheLog()
	})
}

func TestAnApprovedCallOutlastsARefusedConnection(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		address, err := throwaway.FreeAddress(w.ctx)
		testenv.Must(t, err)
		w.publish(usualRules, edit{"SHOP/tools/refund", "http://" + address + "/tools/refund"})
		a := w.is(w.process(w.approved("a")), api.StatusApproved)
		testenv.Contains(t, describe.Message(a), "waiting to try again: the connection was refused")

		listener, err := new(net.ListenConfig).Listen(w.ctx, "tcp", address)
		testenv.Must(t, err)
		back := &httptest.Server{Listener: listener, Config: &http.Server{Handler: w.shop.Config.Handler}}
		back.Start()
		defer back.Close()
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestAnApprovedActionOutlastsAHookThatIsDown(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		var down atomic.Bool
		hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if down.Load() {
				busy(http.StatusServiceUnavailable, "40")(w, nil)
				return
			}
			fmt.Fprint(w, `{"decision": "ask"}`)
		}))
		defer hook.Close()
		w.brisk()
		rules := "\n  - {name: fraud, tools: [refund], hook: {url: \"" + hook.URL + "\"}}"
		w.publish(rules)
		approved, pending := w.approved("a"), w.refund("b", medium)
		down.Store(true)
		w.publish(rules + "\n# A new comment.")
		w.is(w.process(pending), api.StatusPending, api.CodeApprovalRequired)
		testenv.Contains(t, describe.Message(w.is(w.process(approved), api.StatusApproved)), "The hook of the rule fraud")
		w.waitsAbout(approved, time.Second, 40*time.Second)
		w.is(w.refund("c", medium), api.StatusDenied, api.CodePolicyError)
		w.shop.sawNothing()
		down.Store(false)
		w.is(w.process(w.skipWait(approved)), api.StatusSucceeded)
	})
}

func TestOnceAnAttemptMayHaveTakenEffectOnlyAnIdempotentCallIsSentAgain(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.Timing = approvals.DefaultTiming()
		w.shop.next(busy(503, "30"))
		w.is(w.process(w.approved("a")), api.StatusUnknown)

		w.publish(usualRules, idempotent)
		a := w.approved("b")
		w.shop.next(busy(503, "30"), busy(429, "50"), busy(503, "7200"))
		for _, want := range []time.Duration{30 * time.Second, 50 * time.Second} {
			testenv.Contains(t, describe.Message(w.is(w.process(w.skipWait(a)), api.StatusRunning)), "Waiting to send the call again")
			testenv.Equal(t, w.nextTry(a), want)
		}
		// By then the tool may have forgotten the key.
		w.is(w.process(w.skipWait(a)), api.StatusUnknown)
		w.shop.saw(4, 0)
	})
}

func TestA412OnATargetThatReadsUnchangedIsReportedOnce(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		for _, edits := range [][]edit{{conditional}, nil} {
			w.publish(usualRules, edits...)
			w.shop.next(refuse(http.StatusPreconditionFailed))
			a := w.is(w.process(w.approved("a")), api.StatusFailed, api.CodeToolError)
			testenv.Contains(t, describe.Message(a), "412", "reads unchanged")
			testenv.Equal(t, []any{a.Revision, a.Attention}, []any{1, true})
		}
		w.shop.saw(2, 0)
	})
}

func TestActionsThatWereRefusedTogetherComeBackApart(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		waits := map[time.Duration]bool{}
		for range 10 {
			w.shop.next(busy(429, "1"))
			a := w.process(w.approved("a"))
			waits[w.nextTry(a).Truncate(time.Second)] = true
			testenv.Must(t, w.cancel(a, w.bot))
		}
		testenv.Less(t, 4, len(waits))
	})
}

func TestAnApprovalOutlastsATargetThatIsBrieflyMissing(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		back, gone := w.approved("a"), w.approved("b")
		w.shop.setUnreadable(true)
		for range 5 {
			w.process(w.skipWait(back))
		}
		w.shop.setUnreadable(false)
		orders := w.shop.orders
		w.shop.locked(func() { w.shop.orders = nil })
		for range len(frozen().Reread) + 1 {
			w.is(w.process(w.skipWait(back)), api.StatusApproved)
			testenv.Contains(t, describe.Message(w.is(w.process(w.skipWait(gone)), api.StatusApproved)), "does not exist")
		}
		w.is(w.process(w.skipWait(gone)), api.StatusDenied, api.CodeTargetNotFound)
		w.shop.locked(func() { w.shop.orders = orders })
		w.is(w.process(w.skipWait(back)), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}
