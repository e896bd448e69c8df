package approvals_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func callWithID(id, tool, arguments string) api.Submission {
	return api.Submission{Run: "job", ToolCall: fmt.Appendf(nil, `{"type": "tool_use", "id": %q, "name": %q, "input": %s}`, id, tool, arguments)}
}

func TestAnIdenticalPaymentNeverRunsUnasked(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, guarded)
		first := w.submit(w.bot, refundOf("a", small))
		whileSubmitted := w.refund("a", small)
		finish := w.processUntil(w.shop.holdCall(behave), first)
		whileRunning := w.refund("a", small)
		w.is(finish(), api.StatusSucceeded)
		inAnotherRun := refundOf("a", small)
		inAnotherRun.Run = "another"
		for _, a := range []*models.Action{whileSubmitted, whileRunning, w.propose(inAnotherRun), w.proposeWithKey(refundOf("a", small), "auto-1")} {
			a = w.is(a, api.StatusPending, api.CodeLikelyDuplicate)
			testenv.Equal(t, []any{a.DuplicateOf, a.ApprovalsNeeded}, []any{first.ID, 1})
			told := []api.Action{describe.Describe(a, "")}
			testenv.Must(t, w.AddEarlierOutcomes(w.ctx, w.bot, told))
			testenv.Contains(t, told[0].Message, "identical call", first.ID+", is succeeded")
		}
		w.shop.saw(1, 1)

		// A reviewer, a key of the caller's own, another agent and another amount each make a second one.
		w.is(w.process(w.approve(whileRunning, w.rex)), api.StatusSucceeded)
		w.is(w.proposeWithKey(refundOf("a", small), "a second one"), api.StatusSucceeded)
		w.is(w.process(w.submit(w.otherBot, refundOf("a", small))), api.StatusSucceeded)
		w.is(w.refund("a", small+1), api.StatusSucceeded)
		w.shop.saw(5, 5)

		w.refund("b", large)
		testenv.Equal(t, w.is(w.refund("b", large), api.StatusPending, api.CodeLikelyDuplicate).WaitingFor, []string{"support", "finance"})
		w.rowsAgreeWithTheLog()
	})
}

func TestOtherRepeatsRunFreely(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, guarded)
		for range 3 {
			w.is(w.propose(proposal("notify", `{}`)), api.StatusSucceeded)
		}
		w.shop.next(refuse(http.StatusUnprocessableEntity))
		w.is(w.refund("a", small), api.StatusFailed, api.CodeToolError)
		paid := w.is(w.refund("a", small), api.StatusSucceeded)
		w.set(paid, "finished_at", paid.FinishedAt.Add(-time.Hour))
		w.is(w.refund("a", small), api.StatusSucceeded)
		w.set(paid, "finished_at", paid.FinishedAt)
		w.publish(usualRules) // The tool is repeatable.
		w.is(w.refund("a", small), api.StatusSucceeded)
	})
}

func TestOfIdenticalPaymentsThatRaceOnlyOneRunsUnasked(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, guarded)
		testenv.Must(t, errors.Join(together(8, func(int) error {
			a, _, err := w.Submit(w.ctx, w.bot, refundOf("a", small), "")
			if err != nil {
				return err
			}
			return w.worker.Process(w.ctx, a.ID)
		})...))
		var all []*models.Action
		testenv.Must(t, w.db.Read(w.ctx).Order("id").Find(&all).Error)
		for _, a := range all {
			w.process(a)
		}
		w.shop.saw(1, 1)

		// The earlier of two is held back if the later has overtaken it.
		earlier := w.submit(w.bot, refundOf("b", small))
		w.is(w.proposeWithKey(refundOf("b", small), "meant"), api.StatusSucceeded)
		w.is(w.process(earlier), api.StatusPending, api.CodeLikelyDuplicate)
	})
}

func TestAReusedCallIDReadsAfresh(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		read := callWithID("call_0", "lookup", `{"order": "a"}`)
		open := w.submit(w.bot, read)
		testenv.Equal(t, w.submit(w.bot, read).ID, open.ID)
		w.shop.next(refuse(http.StatusNotFound))
		w.is(w.process(open), api.StatusFailed, api.CodeToolError)
		second := w.is(w.propose(read), api.StatusSucceeded)
		testenv.NotEqual(t, w.is(w.propose(read), api.StatusSucceeded).ID, second.ID)
		testenv.Contains(t, string(w.events(second)[0].Details), `"replaces":"`+open.ID)
		w.shop.saw(3, 0)

		w.pause(models.PauseEverything, "")
		w.is(w.propose(read), api.StatusDenied, api.CodePaused)
		w.resume(models.PauseEverything, "")
		w.is(w.propose(read), api.StatusSucceeded)
		w.rowsAgreeWithTheLog()
	})
}

func TestAReusedCallIDGetsAWritesResultOnlyWhileThatStands(t *testing.T) {
	const files = `
  - {name: edits, tools: [write_file], decision: allow}
files: {}`
	for name, c := range map[string]struct{ tool, first, elsewhere, overwrite, overwriteTool string }{
		"a target":    {"refund", `{"order": "a", "amount": 1}`, `{"order": "b", "amount": 1}`, `{"from": "c", "into": "a"}`, "merge"},
		"no target":   {"notify", `{"seat": "9C"}`, "", `{"seat": "2B"}`, "notify"},
		"a workspace": {"write_file", `{"path": "a", "content": "1"}`, "", `{"path": "b", "content": "2"}`, "write_file"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.publish(usualRules + files)
				write := callWithID("B", c.tool, c.first)
				first := w.is(w.propose(write), api.StatusSucceeded)
				w.is(w.propose(callWithID("R", "lookup", `{}`)), api.StatusSucceeded)
				w.is(w.refund("yen", small), api.StatusSucceeded)
				if c.elsewhere != "" {
					w.is(w.propose(callWithID("A", c.tool, c.elsewhere)), api.StatusSucceeded)
				}
				testenv.Equal(t, w.propose(write).ID, first.ID)

				w.is(w.propose(callWithID("C", c.overwriteTool, c.overwrite)), api.StatusSucceeded)
				again := w.is(w.propose(write), api.StatusPending, api.CodeLikelyDuplicate)
				testenv.Equal(t, again.DuplicateOf, first.ID)
				testenv.Contains(t, describe.Message(again), "another write may have changed its target")
				testenv.Equal(t, w.propose(write).ID, again.ID)
				w.is(w.process(w.approve(again, w.rex)), api.StatusSucceeded)
				testenv.Equal(t, w.propose(write).ID, again.ID)
			})
		})
	}
}

func TestAReusedCallIDDoesNotGetAResultThatARunningWriteIsChanging(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		write := callWithID("B", "notify", `{"seat": "9C"}`)
		w.is(w.propose(write), api.StatusSucceeded)
		finish := w.processUntil(w.shop.holdCall(behave), w.submit(w.bot, callWithID("C", "notify", `{"seat": "2B"}`)))
		w.is(w.propose(write), api.StatusPending, api.CodeLikelyDuplicate)
		w.is(finish(), api.StatusSucceeded)
	})
}

func TestTheToolsKeySurvivesADatabaseThatForgetsTheAction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		paid := w.is(w.proposeWithKey(refundOf("a", small), "t1"), api.StatusSucceeded)
		w.set(paid, "repeat_key", "") // A backup from before knows nothing of the key.
		w.is(w.proposeWithKey(refundOf("a", small), "t1"), api.StatusSucceeded)
		calls := w.shop.saw(2, 1)
		// Tools remember keys across an upgrade, so the recipe must never change.
		testenv.Equal(t, []string{calls[0].Key, paid.IdempotencyKey()}, []string{"key_b6c9188b05e076e23ee25ba4f65daaad", calls[1].Key})

		w.is(w.proposeWithKey(refundOf("a", small), "t2"), api.StatusSucceeded)
		keyless := w.refund("a", small)
		older, _, err := w.Submit(w.ctx, w.bot, refundOf("a", small), "t3")
		testenv.Must(t, err)
		w.set(older, "call_key", "") // As the migration leaves it.
		w.process(older)
		calls = w.shop.saw(5, 4)
		testenv.Equal(t, []string{calls[3].Key, calls[4].Key}, []string{keyless.ID + "-1", older.ID + "-1"})

		w.publish(usualRules, conditional)
		w.shop.next(w.shop.loseRace("b"))
		w.is(w.proposeWithKey(refundOf("b", small), "t4"), api.StatusSucceeded)
		calls = w.shop.saw(7, 5)
		testenv.NotEqual(t, calls[5].Key, calls[6].Key)
	})
}

func TestAReusedCallIDIsRefusedLikeAnyNewActionAtTheLimit(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.LimitOpenActions(1)
		read := callWithID("call_0", "lookup", `{}`)
		w.is(w.propose(read), api.StatusSucceeded)
		w.refund("a", medium)
		_, _, err := w.Submit(w.ctx, w.bot, read, "")
		w.refused(err, api.ProblemTooManyOpen)
	})
}

func TestOfTwoIdenticalPaymentsInReviewOneIsMarked(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, guarded)
		// The first has its id, but its server stalls before the commit, so the retry's check cannot see it.
		first := w.submit(w.bot, refundOf("a", large))
		fingerprint := first.Fingerprint
		w.set(first, "fingerprint", "not committed yet")
		w.is(w.refund("a", large), api.StatusPending, api.CodeApprovalRequired)
		w.set(first, "fingerprint", fingerprint)
		w.is(w.process(first), api.StatusPending, api.CodeLikelyDuplicate)
	})
}

func TestAnUncollectedResultIsGivenOnlyWhileItStands(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		call := func(submission api.Submission, key string) *models.Action {
			a, _, err := w.SubmitOrJoin(w.ctx, w.bot, submission, key, "")
			testenv.Must(t, err)
			return w.process(a)
		}
		read, write := proposal("lookup", `{}`), proposal("notify", `{"seat": "9C"}`)
		testenv.NotEqual(t, call(read, "").ID, call(read, "").ID)
		first := w.is(call(write, ""), api.StatusSucceeded)
		testenv.Equal(t, call(write, "").ID, first.ID)
		call(proposal("notify", `{"seat": "2B"}`), "")
		w.is(call(write, ""), api.StatusPending, api.CodeLikelyDuplicate)

		w.publish(usualRules+"\n  - {name: private, tools: [lookup], decision: ask}", guarded)
		approved := w.is(w.process(w.approve(call(read, ""), w.rex)), api.StatusSucceeded)
		testenv.Equal(t, call(read, "").ID, approved.ID)

		// A key means here what it does in the API.
		paid := w.is(call(refundOf("a", small), "m1"), api.StatusSucceeded)
		testenv.Must(t, w.Collect(w.ctx, w.bot, paid.ID))
		testenv.Equal(t, call(refundOf("a", small), "m1").ID, paid.ID)
		testenv.NotEqual(t, w.is(call(refundOf("a", small), "m2"), api.StatusSucceeded).ID, paid.ID)
	})
}
