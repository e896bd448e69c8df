package approvals_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// agentRuns gives these tools to the agent. Only the refund has an amount.
var agentRuns = []edit{
	{`http: {method: GET, url: "SHOP/tools/lookup/"}`, "run_by: agent"},
	{`http: {method: POST, url: "SHOP/tools/notify/"}`, "run_by: agent"},
	{`http: {method: POST, url: "SHOP/tools/merge/"}`, "run_by: agent"},
	{shopTools[strings.Index(shopTools, "    http:\n      method: POST"):strings.Index(shopTools, "  merge:")], "    run_by: agent\n    editable: [amount]\n"},
}

// askToStart returns once the request waits for a worker, or has been answered.
func (w *world) askToStart(ctx context.Context, a *models.Action) (answer func() error) {
	w.t.Helper()
	answered, before := make(chan struct{}), w.reload(a).Lease
	answer = w.background(func() error {
		defer close(answered)
		_, err := w.Start(ctx, w.bot, a.ID, ctx.Done())
		return err
	})
	testenv.Eventually(w.t, "the request is taken", func() bool {
		select {
		case <-answered:
			return true
		default:
			return w.reload(a).Lease != before
		}
	})
	return answer
}

func (w *world) start(a *models.Action) error {
	w.t.Helper()
	answer := w.askToStart(w.ctx, a)
	w.process(a)
	return answer()
}

func (w *world) started(submission api.Submission) *models.Action {
	w.t.Helper()
	a := w.is(w.propose(submission), api.StatusApproved)
	testenv.Must(w.t, w.start(a))
	return w.is(a, api.StatusRunning)
}

func (w *world) report(a *models.Action, outcome api.Status) error {
	_, err := w.Report(w.ctx, w.bot, a.ID, api.Result{Outcome: outcome, Output: []byte(`{"id": "re_1"}`)})
	return err
}

func TestAnAgentStartsWhatWasApprovedOnceAndReportsIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		a := w.refund("a", medium)
		testenv.ErrorIs(t, w.start(a), api.ProblemNotApproved)
		w.is(w.process(w.approve(a, w.rex)), api.StatusApproved)
		testenv.ErrorIs(t, w.report(a, api.StatusSucceeded), api.ProblemNotStarted)
		for caller, want := range map[*auth.Caller]api.ProblemCode{&w.otherBot: api.ProblemNotFound, &w.admin: api.ProblemForbidden} {
			_, err := w.Start(w.ctx, *caller, a.ID, nil)
			testenv.ErrorIs(t, err, want)
			_, err = w.Report(w.ctx, *caller, a.ID, api.Result{Outcome: api.StatusFailed})
			testenv.ErrorIs(t, err, want)
		}

		testenv.Must(t, w.start(a))
		testenv.ErrorIs(t, w.start(a), api.ProblemAlreadyStarted)
		testenv.ErrorIs(t, w.cancel(a, w.bot), api.ProblemNotCancellable)
		testenv.ErrorIs(t, w.report(a, api.StatusUnknown), api.ProblemInvalidRequest)
		testenv.Must(t, w.report(a, api.StatusSucceeded))
		testenv.Must(t, w.report(a, api.StatusSucceeded))
		testenv.ErrorIs(t, w.report(a, api.StatusFailed), api.ProblemAlreadyEnded)
		testenv.ErrorIs(t, w.start(a), api.ProblemAlreadyStarted)

		a = w.is(a, api.StatusSucceeded)
		testenv.Equal(t, a.Reference, "re_1")
		testenv.False(t, a.Attention)
		testenv.Contains(t, describe.Message(a), "The agent ran the tool itself, and reported that it succeeded.")
		testenv.Equal(t, w.history(a), "submitted pending vote.cast approved running succeeded")
		evidence, err := w.Evidence(w.ctx, w.auditor, a.ID)
		testenv.Must(t, err)
		testenv.True(t, evidence.Action.Reported())
		w.shop.saw(0, 0)
	})
}

func TestOfManyRequestsToStartOneIsToldToGoAhead(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		a := w.is(w.refund("a", small), api.StatusApproved)
		defer w.run(w.worker)()
		answers := together(16, func(int) error {
			_, err := w.Start(w.ctx, w.bot, a.ID, nil)
			return err
		})
		refusals := slices.DeleteFunc(answers, func(err error) bool { return err == nil })
		testenv.Equal(t, len(refusals), 15)
		for _, err := range refusals {
			testenv.True(t, errors.Is(err, api.ProblemAlreadyStarted) || errors.Is(err, api.ProblemNotReady))
		}
		testenv.Equal(t, w.history(a), "submitted approved running")
	})
}

func TestAStartMakesTheWholeLastCheck(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(w *world, a *models.Action)
		refusal api.ProblemCode
		status  api.Status
	}{
		"the target changed":   {func(w *world, _ *models.Action) { w.shop.changeCard("a") }, api.ProblemNotApproved, api.StatusPending},
		"the policy denies":    {func(w *world, _ *models.Action) { w.publish(denyRefunds, agentRuns...) }, api.ProblemNotApproved, api.StatusDenied},
		"the policy asks more": {func(w *world, _ *models.Action) { w.publish(askTwo, agentRuns...) }, api.ProblemNotApproved, api.StatusPending},
		"Twokey runs it now":   {func(w *world, _ *models.Action) { w.publish(usualRules) }, api.ProblemNotRunByAgent, api.StatusPending},
		"its time is up":       {func(w *world, a *models.Action) { w.pass(a, "run_by") }, api.ProblemNotApproved, api.StatusExpired},
		"it is paused":         {func(w *world, _ *models.Action) { w.pause(models.PauseTool, "refund") }, api.ProblemNotReady, api.StatusApproved},
		"the target is down":   {func(w *world, _ *models.Action) { w.shop.setUnreadable(true) }, api.ProblemNotReady, api.StatusApproved},
	} {
		t.Run(name, func(t *testing.T) {
			onSQLite(t, func(t *testing.T, w *world) {
				w.publish(usualRules, agentRuns...)
				a := w.approved("a")
				c.change(w, a)
				testenv.ErrorIs(t, w.start(a), c.refusal)
				testenv.Equal(t, w.reload(a).Status, c.status)
				testenv.Equal(t, w.reload(a).StartedAt, 0)
				w.shop.saw(0, 0)
			})
		})
	}
}

func TestAStartOutlastsAPauseAndAnOutage(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		a := w.approved("a")
		w.pause(models.PauseAgent, "bot")
		testenv.ErrorIs(t, w.start(a), api.ProblemNotReady)
		w.resume(models.PauseAgent, "bot")
		w.shop.setUnreadable(true)
		testenv.ErrorIs(t, w.start(a), api.ProblemNotReady)
		w.shop.setUnreadable(false)
		w.is(w.process(w.skipWait(a)), api.StatusApproved) // No worker starts it for an agent that has stopped asking.
		w.pause(models.PauseAgent, "other-bot")
		testenv.Must(t, w.start(a))
	})
}

func TestAToolThatChangesHandsIsRunByOneParty(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		given := w.is(w.propose(proposal("notify", `{"to": ["a"]}`)), api.StatusApproved)
		w.publish(usualRules)
		testenv.ErrorIs(t, w.start(given), api.ProblemNotRunByAgent)
		w.is(w.process(given), api.StatusSucceeded)
		testenv.ErrorIs(t, w.report(given, api.StatusFailed), api.ProblemNotRunByAgent)

		hold := w.shop.holdCall(behave)
		finish := w.processUntil(hold, w.submit(w.bot, refundOf("a", small)))
		taken := w.is(w.refund("a", small+1), api.StatusApproved)
		finish()
		w.publish(usualRules, agentRuns...)
		w.is(w.process(taken), api.StatusApproved)
		testenv.Must(t, w.start(taken))
		w.shop.saw(2, 2)
	})
}

func TestARequestToStartThatIsGivenUpStartsNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		a := w.approved("a")
		ctx, hangUp := context.WithCancel(w.ctx)
		answer := w.askToStart(ctx, a)
		hangUp()
		testenv.True(t, answer() != nil)
		w.is(w.process(a), api.StatusApproved)
		w.started(refundOf("a", small)) // It holds no target.
	})
}

func TestTargetsAreTakenAtTheStart(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		earlier := w.approved("a")
		later := w.started(refundOf("a", small))
		refusal := w.start(earlier)
		testenv.ErrorIs(t, refusal, api.ProblemNotReady)
		testenv.Contains(t, refusal.Error(), later.ID)
		testenv.Must(t, w.report(later, api.StatusFailed))
		w.is(later, api.StatusFailed, api.CodeToolError)
		testenv.Must(t, w.start(earlier))
	})
}

func TestAnUnreportedPaymentHoldsUpItsTargetUntilItsResultComes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		first := w.started(refundOf("a", small))
		w.is(w.process(first), api.StatusRunning)
		testenv.True(t, w.is(w.process(w.skipWait(first)), api.StatusUnknown).Attention)
		retry := w.is(w.refund("a", small), api.StatusApproved)
		testenv.ErrorIs(t, w.start(retry), api.ProblemNotReady)

		testenv.Must(t, w.report(first, api.StatusSucceeded))
		testenv.False(t, w.is(first, api.StatusSucceeded).Attention)
		testenv.ErrorIs(t, w.start(retry), api.ProblemNotApproved)
		w.is(retry, api.StatusPending, api.CodeLikelyDuplicate)
	})
}

func TestAnyOtherUnreportedCallHoldsUpNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		w.started(proposal("notify", "{}"))
		for _, call := range []api.Submission{proposal("lookup", "{}"), proposal("notify", "{}"), proposal("merge", `{"from": "a", "into": "b"}`)} {
			first := w.is(w.process(w.skipWait(w.started(call))), api.StatusUnknown)
			testenv.False(t, first.Attention)
			testenv.Must(t, w.report(w.started(call), api.StatusSucceeded))
			testenv.Must(t, w.report(first, api.StatusSucceeded))
			w.started(call)
		}
	})
}

func TestAResultThatContradictsAPersonNeedsAttention(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, agentRuns...)
		a := w.process(w.skipWait(w.started(refundOf("a", small))))
		w.pass(a, "in_flight_until")
		testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
		testenv.ErrorIs(t, w.report(a, api.StatusSucceeded), api.ProblemAlreadyEnded)
		a = w.is(a, api.StatusFailed, api.CodeResolved)
		testenv.True(t, a.Attention)
		testenv.Contains(t, a.LateAnswer, "reported late that it had succeeded")
	})
}
