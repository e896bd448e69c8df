package approvals_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

func TestWithNoPolicyEverythingIsDenied(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w := newWorld(t, db)
		a := w.is(w.refund("a", small), api.StatusDenied, api.CodeToolNotAllowed)
		testenv.Contains(t, describe.Message(a), "twokey init")
		w.shop.sawNothing()
		testenv.Must(t, w.verifyLog())
	})
}

func TestEveryProcessFindsTheLastPublishedPolicy(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		elsewhere := store.New(w.db, w.log, w.keys, queue.NewLocal())
		for _, step := range []struct {
			rules string
			isNew bool
		}{{usualRules, false}, {askTwo, true}, {askTwo, false}, {usualRules, true}} {
			next := w.load(step.rules)
			published, err := w.Reload(w.ctx, admin.Reading{File: next, Signal: true})
			testenv.Must(t, err)
			testenv.Equal(t, published, step.isNew)
			inForce, err := elsewhere.Policy(w.ctx)
			testenv.Must(t, err)
			testenv.Equal(t, inForce.Version, next.Version)
		}
	})
}

func TestStricterPolicyAsksForTheSecondApproval(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		approved, votedInTheGap := w.approved("a"), w.refund("b", medium)
		stricter := w.publish(askTwo)
		w.approve(votedInTheGap, w.rex)
		for _, before := range []*models.Action{approved, votedInTheGap} {
			a := w.is(w.process(before), api.StatusPending, api.CodePolicyChanged)
			testenv.Equal(t, []int{a.Revision, a.ApprovalsGiven, a.ApprovalsNeeded}, []int{1, 1, 2})
			parked := w.events(a, audit.Became(api.StatusPending))
			testenv.Contains(t, string(parked[0].Details), before.PolicyVersion)
			testenv.Contains(t, string(parked[1].Details), stricter.Version)
		}
		w.shop.sawNothing()
		w.is(w.process(w.approve(approved, w.sam)), api.StatusSucceeded)
	})
}

func TestPublishingReassessesWhatIsPending(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		tightened, forbidden, relaxed := w.refund("a", medium), w.refund("b", medium), w.approve(w.refund("c", large), w.sam)
		stop := w.run(w.worker)
		w.publish(`
  - {name: money, tools: [refund], when: args.order == "a", decision: ask, approvers: [{group: finance, count: 2}], expires: 1h}
  - {name: fraud, tools: [refund], when: args.order == "b", decision: deny}`)

		w.is(w.await(forbidden, api.StatusDenied), api.StatusDenied, api.CodePolicyViolation)
		testenv.Eventually(t, "the action is reassessed", func() bool { return w.reload(relaxed).DueAt == 0 })
		testenv.Eventually(t, "the action is reassessed", func() bool { return w.reload(tightened).ApprovalsNeeded == 2 })
		stop()
		testenv.Less(t, w.is(tightened, api.StatusPending, api.CodePolicyChanged).ReviewBy, tightened.ReviewBy)
		testenv.Equal(t, w.inbox(w.fay, inbox.TabNeedsMe), ids(tightened, relaxed))
		testenv.Equal(t, w.inbox(w.rex, inbox.TabWaiting), ids(tightened))
		w.refused(w.vote(tightened, w.rex, api.Approve), api.ProblemNotEligible)
		w.shop.sawNothing()
	})
}

func TestAMilderPolicyNeitherRunsAPendingActionNorLowersItsApprovals(t *testing.T) {
	for name, rules := range map[string]string{
		"allows":       "\n  - {name: anything, tools: [refund], decision: allow}",
		"asks anyone":  allowSmall,
		"asks support": "\n  - {name: large, tools: [refund], decision: ask, approvers: [{group: support}], self_approval: true}",
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				same, reworded := w.approve(w.refund("a", large), w.sam), w.refund("b", large)
				w.publish(rules)
				w.process(same)
				testenv.Equal(t, w.is(same, api.StatusPending, api.CodeApprovalRequired).WaitingFor, []string{"finance"})
				testenv.Contains(t, w.reload(same).Terms.Reasons[0].Message, "support and finance")
				w.refused(w.vote(same, w.rex, api.Reject), api.ProblemNotFound)
				w.refused(w.vote(same, w.olga, api.Approve), api.ProblemSelfApproval)
				w.shop.sawNothing()
				w.is(w.process(w.approve(same, w.fay)), api.StatusSucceeded)

				w.publish(rules, edit{"Refund order", "Pay back order"})
				reworded = w.is(w.process(reworded), api.StatusPending, api.CodePolicyChanged)
				testenv.Equal(t, []int{reworded.Revision, reworded.ApprovalsNeeded}, []int{2, 2})
				w.rowsAgreeWithTheLog()
			})
		})
	}
}

func TestPublishingJudgesPendingActionsOnTheirStoredFacts(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, conditional)
		a := w.approve(w.refund("a", large), w.sam)
		shown := w.card(a, w.fay).Revision
		w.shop.locked(func() { w.shop.onRead = func() { t.Error("a target was read") } })
		w.publish(usualRules+"\n# A new comment.", conditional)
		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).ApprovalsGiven, 1)

		w.publish(usualRules, conditional, edit{"watch: [card]\n", "watch: [card, region]\n"})
		revised := w.card(w.is(w.process(a), api.StatusPending, api.CodePolicyChanged), w.fay).Revision
		testenv.Equal(t, []any{revised.Number, revised.ReadAt, revised.Facts.Call.IfMatch}, []any{2, shown.ReadAt, shown.Facts.Call.IfMatch})
	})
}

func TestATargetThatIsDefinedAnewIsReadAtABoundedPaceAndEndsNothing(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		var pending []*models.Action
		for range 30 {
			pending = append(pending, w.refund("a", medium))
		}
		var reads atomic.Int64
		missing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reads.Add(1)
			http.NotFound(w, r)
		}))
		defer missing.Close()
		w.publish(usualRules, edit{"SHOP/orders/{{ args.order }}", missing.URL + "/{{ args.order }}"})
		began := time.Now()
		for _, a := range pending {
			testenv.NotEqual(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).DueAt, 0)
		}
		testenv.Less(t, 0, reads.Load())
		testenv.AtMost(t, float64(reads.Load()), 4+4*time.Since(began).Seconds())

		// The last check still goes by the target as it is.
		testenv.Contains(t, w.process(w.approve(pending[0], w.rex)).Delay, "does not exist")
		w.shop.sawNothing()
	})
}

func TestPolicyThatChangesTheCallVoidsTheVotes(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		pending, approved := w.approve(w.refund("a", large), w.sam), w.approved("b")
		w.publish(usualRules, edit{"?region=", "?zone="})
		for _, a := range []*models.Action{pending, approved} {
			a = w.is(w.process(a), api.StatusPending, api.CodePolicyChanged)
			testenv.Equal(t, []int{a.Revision, a.ApprovalsGiven}, []int{2, 0})
		}
		w.shop.sawNothing()
	})
}

func TestUnrelatedPolicyChangeKeepsVotesAndDeadline(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		before := w.approve(w.refund("a", large), w.sam)
		w.publish(usualRules, edit{"Look up an order.", "Find an order."})
		a := w.is(w.process(before), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, a.ReviewBy, before.ReviewBy)
		testenv.Equal(t, w.history(a), "submitted pending vote.cast reassessed")
		w.is(w.process(w.approve(before, w.fay)), api.StatusSucceeded)
	})
}

func TestARuleThatFailsOnTheStoredFactsEndsNothing(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		const rule = "\n  - {name: noted, tools: [refund], when: 'int(targets.order.note) > 1', decision: ask, approvers: [{count: 2}]}"
		w.publish(rule)
		testenv.NotEqual(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).DueAt, 0)
		w.shop.change("a", func(o *order) { o.Note = "2" })
		testenv.Equal(t, w.is(w.process(w.skipWait(a)), api.StatusPending, api.CodePolicyChanged).ApprovalsNeeded, 2)
	})
}

func TestABurstOfCallsCompilesThePolicyOnce(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.restart()
		got := make([]*policy.Policy, 16)
		for _, err := range together(len(got), func(i int) (err error) {
			got[i], err = w.Policy(w.ctx)
			return err
		}) {
			testenv.Must(t, err)
		}
		testenv.Equal(t, len(slices.Compact(got)), 1)
	})
}
