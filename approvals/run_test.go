package approvals_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (w *world) open(request api.RunRequest) *runs.RunView {
	w.t.Helper()
	run, _, err := w.OpenRun(w.ctx, w.bot, request)
	testenv.Must(w.t, err)
	return run
}

func (w *world) runOf(a *models.Action) *runs.RunView {
	w.t.Helper()
	run, err := w.GetRun(w.ctx, w.admin, a.RunID)
	testenv.Must(w.t, err)
	return run
}

func TestARunNarrowsItsProfile(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		request := api.RunRequest{Name: "job", Task: "Help with order a", Narrowing: api.Narrowing{
			Tools: []string{"look*", "refund"}, Effects: map[string]string{"mutate": "ask"}, Budget: api.Budget{Steps: new(int64(3))},
		}}
		run := w.open(request)
		tools, err := w.Tools(w.ctx, w.bot, "job")
		testenv.Must(t, err)
		testenv.Equal(t, len(tools), 2)

		w.is(w.propose(note(1)), api.StatusDenied, api.CodeToolNotAllowed)
		// The rule for small refunds cannot loosen what the run has tightened.
		asked := w.is(w.propose(in(run.ID, refundOf("a", small))), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, asked.RunID, run.ID)
		w.shop.sawNothing()
		w.is(w.propose(in("job", proposal("lookup", "{}"))), api.StatusSucceeded)
		w.is(w.propose(in("job", proposal("lookup", "{}"))), api.StatusDenied, api.CodeBudgetExhausted)

		same, created, err := w.OpenRun(w.ctx, w.bot, request)
		testenv.Must(t, err)
		testenv.True(t, same.ID == run.ID && !created)
		_, _, err = w.OpenRun(w.ctx, w.bot, api.RunRequest{Name: "job"})
		w.refused(err, api.ProblemAlreadyExists, run.ID)

		// Another agent that uses the id as a name gets a run of its own.
		foreign := w.process(w.submit(w.otherBot, in(run.ID, proposal("lookup", "{}"))))
		testenv.NotEqual(t, w.is(foreign, api.StatusSucceeded).RunID, run.ID)
	})
}

func TestARunCannotWidenItsProfile(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, edit{"sales: {tools: [lookup, refund]}", "sales: {tools: [lookup, refund], budget: {steps: 5, calls: {refund: 1}}}"})
		for words, narrowing := range map[string]api.Narrowing{
			`matches "notify"`:          {Tools: []string{"lookup", "notify"}},
			"ask for the effect mutate": {Effects: map[string]string{"mutate": "allow"}},
			"steps to 5":                {Budget: api.Budget{Steps: new(int64(6))}},
			"calls.refund to 1":         {Budget: api.Budget{Calls: map[string]int64{"refund": 2}}},
			`named "merge"`:             {Budget: api.Budget{Calls: map[string]int64{"merge": 1}}},
		} {
			_, _, err := w.OpenRun(w.ctx, w.otherBot, api.RunRequest{Name: "job", Narrowing: narrowing})
			w.refused(err, api.ProblemWidensProfile, words)
		}
		for words, request := range map[string]api.RunRequest{
			"effects maps": {Narrowing: api.Narrowing{Effects: map[string]string{"mutate": "never"}}},
			"budget.cost":  {Narrowing: api.Narrowing{Budget: api.Budget{Cost: new(-1.0)}}},
			"NUL":          {Task: "a\x00"},
		} {
			_, _, err := w.OpenRun(w.ctx, w.otherBot, request)
			w.refused(err, api.ProblemInvalidRequest, words)
		}
		_, err := w.GetRun(w.ctx, w.otherBot, "job")
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemNotFound)
	})
}

func TestStoppingARunCancelsWhatWaitsAndRefusesWhatFollows(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		call := w.shop.holdCall(behave)
		underWay := w.submit(w.bot, note(0))
		finish := w.processUntil(call, underWay)
		pending, other := w.propose(in("job", refundOf("a", medium))), w.propose(in("another job", refundOf("b", medium)))
		waiting := []*models.Action{pending, w.approve(w.propose(in("job", refundOf("c", medium))), w.rex), w.submit(w.bot, note(1))}

		for _, reason := range []string{"It went astray", "A repeat changes nothing"} {
			run, err := w.StopRun(w.ctx, w.rex, pending.RunID, api.Stop{Reason: reason})
			testenv.Must(t, err)
			testenv.Equal(t, run.StoppedBy+": "+run.StopReason, "rex@example.com: It went astray")
		}
		for _, a := range waiting {
			testenv.Contains(t, describe.Message(w.is(w.process(a), api.StatusCancelled)), "rex@example.com", "It went astray", "Submit nothing more")
		}
		w.is(finish(), api.StatusSucceeded)
		testenv.Contains(t, w.is(w.propose(note(2)), api.StatusDenied, api.CodeRunStopped).Detail, "It went astray")
		w.is(other, api.StatusPending, api.CodeApprovalRequired)
		w.shop.saw(1, 1)
		_, err := w.Verify(w.ctx, w.auditor, nil, nil)
		testenv.Must(t, err)
	})
}

func TestNothingOutlivesAStopThatRacesIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		run := w.open(api.RunRequest{Name: "job"})
		actions := make([]*models.Action, 12)
		testenv.Must(t, errors.Join(together(len(actions)+1, func(i int) (err error) {
			if i == len(actions) {
				_, err = w.StopRun(w.ctx, w.bot, run.ID, api.Stop{})
				return err
			}
			if actions[i], _, err = w.Submit(w.ctx, w.bot, in("job", refundOf("a", float64(medium+i))), ""); err != nil {
				return err
			}
			return w.worker.Process(w.ctx, actions[i].ID)
		})...))
		for _, a := range actions {
			if a = w.reload(a); a.Status != api.StatusCancelled && a.Code != api.CodeRunStopped {
				t.Errorf("an action is %s (%s)", a.Status, a.Code)
			}
		}
		w.shop.sawNothing()
	})
}

func TestAStopWaitsForAPublicationThatIsUnderWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, dbtest.Postgres(t))
	w.publish(usualRules)
	first, second := w.propose(in("job", refundOf("a", medium))), w.propose(in("job", refundOf("b", medium)))
	var stopped func() error
	// This updates the rows as publishing may: under the policy's lock, and last to first.
	testenv.Must(t, w.db.Write(w.ctx, func(tx *models.Tx) error {
		touch := func(a *models.Action) error { return tx.Exec("UPDATE actions SET due_at = 1 WHERE id = ?", a.ID).Error }
		tx.Lock("policy")
		testenv.Must(t, touch(second))
		stopped = w.background(func() error {
			_, err := w.StopRun(w.ctx, w.bot, "job", api.Stop{})
			return err
		})
		testenv.Eventually(t, "the stop is blocked", func() (blocked bool) {
			const query = "SELECT EXISTS (SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))"
			return tx.Raw(query).Scan(&blocked).Error == nil && blocked
		})
		return touch(first)
	}))
	testenv.Must(t, stopped())
	w.is(first, api.StatusCancelled)
}

func TestAnActionMovedIntoAnotherRunDoesNotRun(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.submit(w.bot, note(1))
		w.set(a, "run_id", w.open(api.RunRequest{}).ID)
		w.is(w.process(a), api.StatusDenied, api.CodeActionChanged)
		w.shop.sawNothing()
		testenv.Equal(t, len(w.events(a, audit.Became(api.StatusDenied))), 1)
	})
}

func TestARunsTextsAreErasedWithItsLastAction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.open(api.RunRequest{Name: "marker without actions", Task: "marker"})
		w.open(api.RunRequest{Name: "job", Task: "marker"})
		first, last := w.propose(note(1)), w.propose(note(2))
		_, err := w.Erase(w.ctx, w.admin, first.ID)
		testenv.Must(t, err)
		testenv.Equal(t, w.runOf(last).Task, "marker")

		_, err = w.EraseBefore(w.ctx, w.admin, time.Now().Add(time.Hour))
		testenv.Must(t, err)
		testenv.Equal(t, w.tablesHolding("marker"), nil)
		w.is(w.propose(note(3)), api.StatusDenied, api.CodeRunStopped)
	})
}
