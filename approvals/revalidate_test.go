package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

func TestChangedArgumentsNeverRun(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, arguments := range []string{`{"amount":4000,"order":"a"}`, `{"order":"a","amount":500}`, `{"amount":`} {
			a := w.approved("a")
			w.set(a, "arguments", []byte(arguments))
			w.is(w.process(a), api.StatusDenied, api.CodeActionChanged)
			testenv.Contains(t, string(w.events(a, audit.Became(api.StatusDenied))[0].Details), "action_changed")
		}

		a := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), a)
		w.set(a, "on_behalf_of", "someone@example.com")
		w.is(finish(), api.StatusDenied, api.CodeActionChanged)
		w.shop.sawNothing()
	})
}

func TestApprovalDoesNotOutliveAChangeThatDenies(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		spent, gone, forbidden := w.approved("a"), w.approved("b"), w.approved("c")
		w.shop.change("a", func(o *order) { o.Refunded, o.Card = o.Total, "denial comes before review" })
		w.is(w.process(spent), api.StatusDenied, api.CodeRequirementFailed)

		w.shop.locked(func() { delete(w.shop.orders, "b") })
		w.is(w.tryAgain(w.process(gone)), api.StatusDenied, api.CodeTargetNotFound)

		w.publish(denyRefunds)
		w.is(w.process(forbidden), api.StatusDenied, api.CodePolicyViolation)
		w.shop.sawNothing()
	})
}

func TestPolicyPublishedDuringTheLastCheckApplies(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), a)
		w.publish(denyRefunds)
		w.is(finish(), api.StatusDenied, api.CodePolicyViolation)
		w.shop.sawNothing()
	})
}

func TestUnreviewedActionFollowsTheFreshFacts(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + `
  - {name: abroad, tools: [refund], when: targets.order.region == "us", decision: ask}`)
		for i, region := range []string{"uk", "us"} {
			a := w.submit(w.bot, refundOf("a", small))
			authorizing := w.shop.holdRead()
			finish := w.processUntil(authorizing, a)
			w.shop.locked(func() {
				w.shop.onRead = func() { w.shop.change("a", func(o *order) { o.Region, o.Card = region, region }) }
			})
			testenv.Equal(t, finish().Revision, 1)
			testenv.Equal(t, w.history(a), []string{"submitted approved running succeeded", "submitted approved pending"}[i])
			testenv.False(t, w.card(a, w.admin).Tampered)
		}
		testenv.Contains(t, w.shop.saw(1, 1)[0].Path, "region=uk")
	})
}

func TestChangedTargetVoidsTheVotes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		first := w.approve(w.refund("b", large), w.sam, w.fay)
		w.shop.changeCard("b")
		second := w.is(w.process(first), api.StatusPending, api.CodeTargetChanged)
		testenv.Equal(t, []int{second.Revision, second.ApprovalsGiven, second.ApprovalsNeeded}, []int{2, 0, 2})
		testenv.Less(t, first.ReviewBy, second.ReviewBy)
		w.refused(w.vote(first, w.sam, api.Approve), api.ProblemDigestMismatch)
		testenv.Equal(t, w.inbox(w.sam, inbox.TabNeedsMe), ids(second))
		w.shop.sawNothing()

		card := w.card(second, w.sam)
		testenv.Equal(t, string(card.Previous.Facts.Targets[0].State()), `{"card":"card_1"}`)
		testenv.Equal(t, string(card.Revision.Facts.Targets[0].State()), `{"card":"card_11"}`)

		w.is(w.process(w.approve(second, w.sam, w.fay)), api.StatusSucceeded)
		testenv.Equal(t, w.shop.saw(1, 1)[0].Key, first.ID+"-2")
	})
}

func TestVotesStayVoidWhenTheTargetChangesBack(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approved("a")
		w.shop.changeCard("a")
		a = w.approve(w.process(a), w.sam)
		w.shop.change("a", func(o *order) { o.Card = "card_1" })
		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodeTargetChanged).ApprovalsGiven, 0)
		w.shop.sawNothing()
	})
}

func TestUnwatchedFieldMattersOnlyIfTheCallUsesIt(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		w.publish(usualRules, conditional)
		used, unused := w.approved("a"), w.approved("b")
		w.shop.change("a", func(o *order) { o.Region = "us" })
		w.is(w.process(used), api.StatusPending, api.CodeTargetChanged)
		w.shop.sawNothing()

		w.shop.changeNote("b")
		w.is(w.process(unused), api.StatusSucceeded)
		w.shop.saw(1, 1)
	})
}

func TestFourthChangeMakesAnActionStale(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approved("a")
		for revision := 2; revision <= 4; revision++ {
			w.shop.changeCard("a")
			a = w.approve(w.is(w.process(a), api.StatusPending, api.CodeTargetChanged), w.rex)
			testenv.Equal(t, a.Revision, revision)
		}
		w.shop.changeCard("a")
		w.is(w.process(a), api.StatusStale)
		w.shop.sawNothing()
		w.is(w.refund("a", small), api.StatusSucceeded)
	})
}

func TestPreconditionFailureSendsAReviewedActionBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, conditional)
		first := w.approved("a")
		w.shop.next(w.shop.loseRace("a"))
		second := w.is(w.process(first), api.StatusPending, api.CodeTargetChanged)
		testenv.Equal(t, []int{second.Revision, second.ApprovalsGiven}, []int{2, 0})
		w.refused(w.vote(first, w.rex, api.Approve), api.ProblemDigestMismatch)
		w.shop.saw(1, 0)

		w.is(w.process(w.approve(second, w.rex)), api.StatusSucceeded)
		calls := w.shop.saw(2, 1)
		testenv.Equal(t, []string{calls[0].Key, calls[1].Key}, []string{first.ID + "-1", first.ID + "-2"})
	})
}

func TestPreconditionFailureHasAnUnreviewedActionAuthorizedAfresh(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, conditional)
		race := w.shop.loseRace("a")
		w.shop.next(race, race, race)
		a := w.is(w.refund("a", small), api.StatusSucceeded)
		testenv.Equal(t, w.shop.saw(4, 1)[3].Key, a.ID+"-4")
		testenv.False(t, a.Reviewed())

		w.shop.next(race, race, race, race)
		w.is(w.refund("a", small), api.StatusStale)
		w.shop.saw(8, 1)
	})
}

func TestApprovalStopsCountingWithItsVotersAccess(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]string{
		"disabled":       "disabled_at = 1",
		"left the group": `group_names = '["sales"]'`,
		"lost the role":  `roles = '["admin"]'`,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				before := w.is(w.approve(w.refund("a", large), w.sam, w.fay), api.StatusApproved)
				dbtest.Exec(t, w.db, "UPDATE people SET "+loss+" WHERE id = ?", w.fay.Person.ID)

				a := w.is(w.process(before), api.StatusPending, api.CodeApprovalRequired)
				testenv.Equal(t, []int{a.Revision, a.ApprovalsGiven}, []int{1, 1})
				testenv.Equal(t, a.ReviewBy, before.ReviewBy)
				w.shop.sawNothing()

				w.is(w.process(w.approve(before, w.bo)), api.StatusSucceeded)
				w.shop.saw(1, 1)
			})
		})
	}
}
