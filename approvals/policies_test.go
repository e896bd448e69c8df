package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestWithNoPolicyEverythingIsDenied(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w := newWorld(t, db)
		a := w.is(w.refund("a", small), api.StatusDenied, api.CodeToolNotAllowed)
		testenv.Contains(t, approvals.Message(a), "twokey init")
		w.shop.sawNothing()
		testenv.Must(t, w.verifyLog())
	})
}

func TestEveryProcessFindsTheLastPublishedPolicy(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		elsewhere := approvals.New(w.db, w.log, w.keys, queue.NewLocal())
		for _, step := range []struct {
			rules string
			isNew bool
		}{{usualRules, false}, {askTwo, true}, {askTwo, false}, {usualRules, true}} {
			next := w.load(step.rules)
			published, err := w.Publish(w.ctx, next)
			testenv.Must(t, err)
			testenv.Equal(t, published, step.isNew)
			inForce, err := elsewhere.Policy(w.ctx)
			testenv.Must(t, err)
			testenv.Equal(t, inForce.Version, next.Version)
		}
	})
}

func TestStricterPolicyAsksForTheSecondApproval(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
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
		w.await(relaxed, api.StatusSucceeded)
		testenv.Eventually(t, "the action is reassessed", func() bool { return w.reload(tightened).ApprovalsNeeded == 2 })
		stop()
		testenv.Less(t, w.is(tightened, api.StatusPending, api.CodePolicyChanged).ReviewBy, tightened.ReviewBy)
		testenv.Equal(t, w.inbox(w.fay, approvals.TabNeedsMe), ids(tightened))
		testenv.Equal(t, w.inbox(w.rex, approvals.TabWaiting), ids(tightened))
		w.refused(w.vote(tightened, w.rex, api.Approve), api.ProblemNotEligible)
		w.shop.saw(1, 1)
	})
}

func TestActionOnceSentToReviewAlwaysNeedsAnApproval(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", large)
		w.publish(`
  - {name: anything, tools: [refund], decision: allow}`)
		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodePolicyChanged).ApprovalsNeeded, 1)
		w.shop.sawNothing()
		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
	})
}

func TestPolicyThatChangesTheCallVoidsTheVotes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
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
	each(t, func(t *testing.T, w *world) {
		before := w.approve(w.refund("a", large), w.sam)
		w.publish(usualRules, edit{"Look up an order.", "Find an order."})
		w.shop.setUnreadable(true)
		for range 4 {
			w.is(w.process(w.skipWait(before)), api.StatusPending, api.CodeApprovalRequired)
		}
		w.shop.setUnreadable(false)

		a := w.is(w.process(w.skipWait(before)), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, a.ReviewBy, before.ReviewBy)
		testenv.Equal(t, w.history(a), "submitted pending vote.cast reassessed")
		w.is(w.process(w.approve(before, w.fay)), api.StatusSucceeded)
	})
}
