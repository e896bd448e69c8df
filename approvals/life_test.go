package approvals_test

import (
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestAllowedActionRunsInOneJob(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.is(w.submit(w.bot, refundOf("a", small)), api.StatusSubmitted)
		w.shop.sawNothing()

		a = w.is(w.process(a), api.StatusSucceeded)
		testenv.Equal(t, w.shop.saw(1, 1)[0], call{
			Path: "/tools/refund/a?region=eu", Body: `{"amount":10,"order":"a"}`, Key: a.ID + "-1", Authorization: "Bearer " + shopToken,
		})
		testenv.Equal(t, w.history(a), "submitted approved running succeeded")
		testenv.Equal(t, string(describe.Describe(a, "").Output), `{"ok":true}`)

		w.is(w.process(a), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestReviewedActionRunsOnceEverySeatIsFilled(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.is(w.refund("a", large), api.StatusPending, api.CodeApprovalRequired)
		a = w.is(w.process(w.approve(a, w.sam)), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()

		testenv.Equal(t, describe.Describe(a, "https://twokey.example"), api.Action{
			ID: a.ID, Status: api.StatusPending, Code: api.CodeApprovalRequired,
			Message: "Waiting for 1 more approval, from finance. Not executed yet; do not submit it again.",
			Agent:   "bot", Tool: "refund", Arguments: jsontext.Value(`{"amount":1250.5,"order":"a"}`),
			Summary: "Refund order a", Amount: &api.Amount{Minor: 125050, Currency: "USD"},
			Rules: []string{"large"}, PolicyVersion: w.load(usualRules).Version,
			Approvals: api.Approvals{Needed: 2, Given: 1}, Revision: 1,
			ActionDigest: a.ActionDigest, TargetDigest: a.TargetDigest, ReviewDigest: a.ReviewDigest,
			CreatedAt: a.CreatedAt.Time(), ExpiresAt: a.ParkedAt.Add(4 * time.Hour).TimeOrNil(),
			ReviewURL: "https://twokey.example/actions/" + a.ID,
		})

		w.is(w.approve(a, w.fay), api.StatusApproved)
		w.is(w.process(a), api.StatusSucceeded)
		w.shop.saw(1, 1)
		testenv.Equal(t, w.history(a), "submitted pending vote.cast vote.cast approved running succeeded")
	})
}

func TestPolicyDeniesWithACodeAndAReason(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.publish(allowSmall + `
  - {name: thirteen, tools: [refund], when: amount == 13, decision: deny, message: Never thirteen.}
  - {name: broken, tools: [refund], when: amount == 7 && targets.order.risk > 1, decision: ask}`)
		for _, c := range []struct {
			submission api.Submission
			code       api.Code
			words      string
		}{
			{proposal("launch", `{}`), api.CodeToolNotAllowed, "launch"},
			{proposal("notify", `{"to": "[\"ann\"]"}`), api.CodeInvalidArguments, "to"},
			{refundOf("a", -1), api.CodeInvalidAmount, "corrected arguments"},
			{refundOf("yen", 1.5), api.CodeInvalidAmount, "JPY"},
			{refundOf("gone", small), api.CodeTargetNotFound, "does not exist"},
			{refundOf("a", 9000), api.CodeRequirementFailed, "That is more than is left to refund."},
			{refundOf("a", 13), api.CodePolicyViolation, "Denied. Never thirteen. Nothing was executed. Do not try it again."},
			{refundOf("a", 7), api.CodePolicyError, "risk"},
		} {
			a := w.is(w.propose(c.submission), api.StatusDenied, c.code)
			testenv.Contains(t, describe.Message(a), c.words)
			testenv.Equal(t, w.history(a), "submitted denied")
		}
		w.is(w.process(w.submit(w.otherBot, proposal("notify", `{}`))), api.StatusDenied, api.CodeToolNotAllowed)
		w.shop.sawNothing()
	})
}

func TestUnreadableTargetOfAnUnreviewedActionIsRetriedAndThenFails(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.shop.setUnreadable(true)
		a := w.submit(w.bot, refundOf("a", small))
		for range frozen().Reread {
			w.is(w.process(w.skipWait(a)), api.StatusSubmitted)
		}
		w.is(w.process(w.skipWait(a)), api.StatusFailed, api.CodeTargetUnavailable)
		testenv.Contains(t, w.history(a), "target_unread target_unread failed")
		w.shop.sawNothing()
	})
}

func TestRepeatedJobsDoNotUseUpTheRereads(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		w.shop.setUnreadable(true)
		a := w.submit(w.bot, refundOf("a", small))
		for range 5 {
			w.is(w.process(a), api.StatusSubmitted)
		}
		w.shop.setUnreadable(false)
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestReviewDeadlineHoldsWithTheSweeperStopped(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		testenv.Equal(t, a.ReviewBy.Sub(a.ParkedAt), 24*time.Hour)
		w.pass(a, "review_by")

		w.refused(w.vote(a, w.rex, api.Approve), api.ProblemNotPending, "expired")
		w.is(w.process(a), api.StatusExpired, api.CodeReviewExpired)
		testenv.Equal(t, w.events(a, audit.Became(api.StatusExpired))[0].Actor, audit.System)
		w.shop.sawNothing()
	})
}

func TestRunWindowHoldsWithTheSweeperStopped(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approved("a")
		testenv.Equal(t, a.RunBy.Sub(a.ApprovedAt), 15*time.Minute)
		w.pass(a, "run_by")
		w.is(w.process(a), api.StatusExpired, api.CodeRunWindowExpired)

		closesDuringTheRead := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), closesDuringTheRead)
		w.pass(closesDuringTheRead, "run_by")
		w.is(finish(), api.StatusExpired, api.CodeRunWindowExpired)
		w.shop.sawNothing()
	})
}

func TestReviewDeadlineStopsAtApproval(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		w.pass(a, "review_by")
		testenv.Must(t, w.worker.Sweep(w.ctx))
		w.is(w.process(a), api.StatusSucceeded)
	})
}

func TestSweeperExpiresOnlyWhatIsLate(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		undecided, unrun, inTime := w.refund("a", medium), w.approved("b"), w.refund("c", medium)
		w.pass(undecided, "review_by")
		w.pass(unrun, "run_by")
		testenv.Must(t, w.worker.Sweep(w.ctx))

		w.is(undecided, api.StatusExpired, api.CodeReviewExpired)
		w.is(unrun, api.StatusExpired, api.CodeRunWindowExpired)
		w.is(inTime, api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestCancelEndsAnActionUntilItRuns(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		for _, a := range []*models.Action{w.submit(w.bot, refundOf("a", small)), w.refund("a", medium), w.approved("a")} {
			testenv.Must(t, w.cancel(a, w.bot))
			testenv.Must(t, w.cancel(a, w.admin))
			testenv.Equal(t, w.is(w.process(a), api.StatusCancelled).DecidedBy, "bot")
		}
		w.shop.sawNothing()

		running := w.approved("a")
		finish := w.processUntil(w.shop.holdCall(behave), running)
		w.refused(w.cancel(running, w.bot), api.ProblemNotCancellable, "running")
		w.is(finish(), api.StatusSucceeded)
		w.refused(w.cancel(running, w.bot), api.ProblemNotCancellable, "succeeded")
	})
}

func TestCancelWinsAgainstAWorkerThatIsStillChecking(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, a := range []*models.Action{w.submit(w.bot, refundOf("a", small)), w.approved("b")} {
			finish := w.processUntil(w.shop.holdRead(), a)
			testenv.Must(t, w.cancel(a, w.admin))
			w.is(finish(), api.StatusCancelled)
		}
		w.shop.sawNothing()
	})
}

func TestOnlyItsAgentOrAnAdminCancels(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.refund("a", medium)
		w.refused(w.cancel(a, w.otherBot), api.ProblemNotFound)
		w.refused(w.cancel(a, w.rex), api.ProblemForbidden)
		w.refused(w.cancel(a, w.auditor), api.ProblemForbidden)
		w.is(a, api.StatusPending, api.CodeApprovalRequired)

		testenv.Must(t, w.cancel(a, w.admin))
		w.refused(w.vote(a, w.rex, api.Approve), api.ProblemNotPending, "cancelled, by admin@example.com")
		w.is(w.process(a), api.StatusCancelled)
		w.shop.sawNothing()
	})
}
