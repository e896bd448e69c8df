package approvals_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func budget(limits string) edit {
	return edit{`support: {tools: ["*"]}`, `support: {tools: ["*"], budget: {` + limits + `}}`}
}

func in(run string, submission api.Submission) api.Submission {
	submission.Run = run
	return submission
}

// note is an allowed write in the run "job". Each n is another call.
func note(n int) api.Submission { return in("job", proposal("notify", fmt.Sprintf(`{"n": %d}`, n))) }

// reply is the action as its agent is told of it.
func (w *world) reply(a *models.Action) api.Action {
	w.t.Helper()
	described := []api.Action{describe.For(w.bot, w.reload(a), "")}
	testenv.Must(w.t, w.AddBudgets(w.ctx, w.bot, described))
	return described[0]
}

// flood proposes twelve actions at once, and counts how they stand by code.
func (w *world) flood(submission func(i int) api.Submission) map[api.Code]int {
	w.t.Helper()
	actions := make([]*models.Action, 12)
	testenv.Must(w.t, errors.Join(together(len(actions), func(i int) (err error) {
		if actions[i], _, err = w.Submit(w.ctx, w.bot, submission(i), ""); err != nil {
			return err
		}
		return w.worker.Process(w.ctx, actions[i].ID)
	})...))
	codes := map[api.Code]int{}
	for _, a := range actions {
		codes[w.process(a).Code]++
	}
	return codes
}

func TestBudgetsHoldUnderConcurrentSubmissions(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, c := range []struct {
			limits        string
			submission    func(i int) api.Submission
			within, after api.Code
		}{
			{"steps: 3", note, "succeeded", api.CodeBudgetExhausted},
			{`calls: {"not*": 3, "*": 9}`, note, "succeeded", api.CodeBudgetExhausted},
			{"repeats: 3", func(int) api.Submission { return proposal("lookup", "{}") }, "succeeded", api.CodeLoopDetected},
			{"approvals: 3", func(i int) api.Submission { return refundOf("a", float64(medium+i)) }, api.CodeApprovalRequired, api.CodeBudgetExhausted},
		} {
			w.publish(usualRules, budget(c.limits))
			got := w.flood(func(i int) api.Submission { return in(c.limits, c.submission(i)) })
			testenv.Equal(t, got, map[api.Code]int{c.within: 3, c.after: 9})
		}
		w.shop.saw(9, 6)
	})
}

func TestANewRunNameIsNoWayRoundABudget(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, budget("steps: 1, runs_per_hour: 3"))
		testenv.Contains(t, describe.Message(w.is(w.propose(in("", note(0))), api.StatusDenied, api.CodeRunRequired)), "`run`")
		got := w.flood(func(i int) api.Submission { return in(fmt.Sprint("run-", i), note(i)) })
		testenv.Equal(t, got, map[api.Code]int{"succeeded": 3, api.CodeBudgetExhausted: 9})
		_, _, err := w.OpenRun(w.ctx, w.bot, api.RunRequest{})
		w.refused(err, api.ProblemTooManyRuns, "in an hour (3)")
		w.shop.saw(3, 3)

		dbtest.Exec(t, w.db, "UPDATE runs SET created_at = created_at - 3600000000")
		w.is(w.propose(note(0)), api.StatusSucceeded)
		_, err = w.Verify(w.ctx, w.auditor, nil, nil)
		testenv.Must(t, err)
	})
}

func TestEveryReplySaysWhatIsLeftAndExhaustionWhatWasDone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, budget("steps: 3, calls: {refund: 2}, tokens: 100, cost: 0.3, approvals: 5"))
		done := w.propose(in("job", refundOf("a", small)))
		// A repeat of a submission takes no step.
		for range 2 {
			_, _, err := w.Submit(w.ctx, w.bot, in("job", refundOf("b", medium)), "key")
			testenv.Must(t, err)
		}
		_, err := w.ReportUsage(w.ctx, w.bot, "job", api.Usage{Tokens: 40, Cost: 0.1})
		testenv.Must(t, err)
		testenv.Equal(t, w.reply(done).Budget, &api.Budget{
			Steps: new(int64(1)), Calls: map[string]int64{"refund": 1}, Tokens: new(int64(60)), Cost: new(0.2), Approvals: new(int64(5)),
		})

		w.is(w.propose(in("job", proposal("no_such_tool", "{}"))), api.StatusDenied, api.CodeToolNotAllowed)
		refused := w.reply(w.is(w.propose(note(1)), api.StatusDenied, api.CodeBudgetExhausted))
		testenv.Contains(t, refused.Message, "budget for steps, which is 3", "Nothing was executed", "has completed: Refund order a.")
		testenv.Equal(t, refused.Completed, []api.Step{{ID: done.ID, Tool: "refund", Summary: "Refund order a"}})
		testenv.Equal(t, *refused.Budget.Steps, 0)
		w.shop.saw(1, 1)
	})
}

func TestTokensCostAndTimeRunOut(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, budget("tokens: 100, cost: 0.3, time: 1h"))
		report := func(usages ...api.Usage) func(string) {
			return func(run string) {
				for _, usage := range usages {
					_, err := w.ReportUsage(w.ctx, w.bot, run, usage)
					testenv.Must(t, err)
				}
			}
		}
		for limit, spend := range map[string]func(run string){
			"tokens": report(api.Usage{Tokens: 100}, api.Usage{Tokens: 1, Cost: 0.1}),
			"cost":   report(api.Usage{Cost: 0.3}, api.Usage{Tokens: 1}),
			"time": func(run string) {
				dbtest.Exec(t, w.db, "UPDATE runs SET created_at = created_at - 3600000000 WHERE name = ?", run)
			},
		} {
			waiting := w.propose(in(limit, refundOf("a", medium)))
			spend(limit)
			testenv.Contains(t, w.is(w.propose(in(limit, note(0))), api.StatusDenied, api.CodeBudgetExhausted).Detail, "budget for "+limit)
			// What was already put to people is still theirs to decide.
			w.is(w.process(w.approve(waiting, w.rex)), api.StatusSucceeded)
		}
		w.shop.saw(3, 3)
		_, err := w.ReportUsage(w.ctx, w.bot, "cost", api.Usage{Cost: -1})
		w.refused(err, api.ProblemInvalidRequest, "totals")
	})
}

func TestACallThatNeverRanIsGivenBack(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, budget("calls: {refund: 1}"))
		first := w.propose(in("job", refundOf("a", medium)))
		w.is(w.propose(in("job", refundOf("b", small))), api.StatusDenied, api.CodeBudgetExhausted)
		testenv.Must(w.t, w.vote(first, w.rex, api.Reject))
		w.is(w.propose(in("job", refundOf("b", small))), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestOnlyNewWorkBreaksALoop(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, budget("repeats: 2"))
		look, loop := in("job", proposal("lookup", "{}")), api.CodeLoopDetected
		var got []api.Code
		for _, step := range []api.Submission{look, look, look, note(1), look, look, note(1), look, note(1), note(2), look} {
			got = append(got, w.propose(step).Code)
		}
		const ok = "succeeded"
		testenv.Equal(t, got, []api.Code{ok, ok, loop, ok, ok, ok, ok, loop, loop, ok, ok})
		w.shop.saw(8, 3)
	})
}

func TestACallThatWasJustRejectedIsRefusedWithTheReviewersReason(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		call := in("job", refundOf("a", medium))
		first := w.propose(call)
		_, err := w.Vote(w.ctx, w.rex, first.ID, api.Ballot{Vote: api.Reject, ReviewDigest: first.ReviewDigest, Comment: "Out of warranty"})
		testenv.Must(t, err)

		again := w.is(w.propose(call), api.StatusDenied, api.CodeAlreadyRejected)
		testenv.Contains(t, describe.Message(again), "rex@example.com: Out of warranty.", "Do not try it again")
		testenv.Equal(t, w.history(again), "submitted denied")
		w.is(w.propose(in("job", refundOf("a", medium-1))), api.StatusPending, api.CodeApprovalRequired)
		w.is(w.propose(in("another job", call)), api.StatusPending, api.CodeApprovalRequired)
		w.pass(first, "finished_at")
		w.is(w.propose(call), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}
