package approvals_test

import (
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestResolvingAsFailedLetsTheRetryRun(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.shop.next(refuse(http.StatusInternalServerError))
		a := w.is(w.refund("a", small), api.StatusUnknown)
		retry := w.waitsFor(w.submit(w.bot, refundOf("a", small)), a)
		testenv.Must(t, w.resolve(a, w.rex, api.StatusFailed))

		a = w.is(a, api.StatusFailed, api.CodeResolved)
		testenv.Contains(t, describe.Message(a), "rex@example.com found that it had failed: I looked in the shop.")
		w.is(w.process(retry), api.StatusSucceeded)
		w.shop.saw(2, 1)
	})
}

func TestResolvingAsSucceededSendsEveryWaiterToReview(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.unknown("a")
		allowed, reviewed := w.waitsFor(w.submit(w.bot, refundOf("a", small)), a), w.waitsFor(w.approved("a"), a)
		testenv.Must(t, w.resolve(a, w.admin, api.StatusSucceeded))
		w.is(a, api.StatusSucceeded)

		for _, waiter := range []*models.Action{allowed, reviewed} {
			waiter = w.is(w.process(waiter), api.StatusPending, api.CodeLikelyDuplicate)
			testenv.Equal(t, []int{waiter.ApprovalsGiven, waiter.ApprovalsNeeded}, []int{0, 1})
			testenv.Equal(t, ids(w.card(waiter, w.rex).Duplicates.Actions...), ids(a))
		}
		w.publish(usualRules, edit{"Look up an order.", "Find an order."})
		w.is(w.process(allowed), api.StatusPending, api.CodeLikelyDuplicate)
		w.shop.saw(1, 1)

		w.is(w.process(w.approve(w.reload(allowed), w.rex)), api.StatusSucceeded)
		w.shop.saw(2, 2)
	})
}

func TestRetryThatNoWorkerHadYetSeenCannotPayTwice(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.unknown("a")
		retry := w.submit(w.bot, refundOf("a", small))
		testenv.Must(t, w.resolve(a, w.admin, api.StatusSucceeded))
		retry = w.is(w.process(retry), api.StatusPending, api.CodeLikelyDuplicate)
		testenv.Equal(t, retry.DuplicateOf, a.ID)
		w.shop.saw(1, 1)

		// The agent was told `unknown`, so for an hour a call like it is a retry, whatever its key or wording.
		w.is(w.proposeWithKey(refundOf("a", small), "a new key"), api.StatusPending, api.CodeLikelyDuplicate)
		w.is(w.refund("a", small+1), api.StatusPending, api.CodeLikelyDuplicate)
		w.shop.saw(1, 1)
		resolvedAt := w.reload(a).FinishedAt
		w.pass(a, "finished_at")
		w.is(w.refund("a", small), api.StatusSucceeded)
		w.set(a, "finished_at", resolvedAt)
		w.is(w.process(w.approve(retry, w.rex)), api.StatusSucceeded)
	})
}

func TestRetryThatWasInReviewIsReviewedAgainOnceTheFirstIsKnownToHavePaid(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.shop.next(performAndHangUp)
		a := w.is(w.process(w.approve(w.refund("a", large), w.sam, w.fay)), api.StatusUnknown)
		retry := w.approve(w.refund("a", large), w.sam)
		testenv.Must(t, w.resolve(a, w.admin, api.StatusSucceeded))

		retry = w.is(w.process(w.approve(retry, w.fay)), api.StatusPending, api.CodeLikelyDuplicate)
		testenv.Equal(t, retry.ApprovalsGiven, 0)
		w.shop.saw(1, 1)
		w.is(w.process(w.approve(retry, w.sam, w.fay)), api.StatusSucceeded)
	})
}

func TestTimedOutCallCannotBeResolvedAsFailedWhileItCouldStillLand(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		w.shop.next(refuse(http.StatusGatewayTimeout))
		a := w.is(w.refund("a", small), api.StatusUnknown)
		w.refused(w.resolve(a, w.admin, api.StatusFailed), api.ProblemCallUnderWay)
		w.is(a, api.StatusUnknown)

		w.pass(a, "in_flight_until")
		testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
		w.shop.saw(1, 0)
	})
}

func TestOnlyAnAdminOrOneOfItsReviewersResolves(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approve(w.refund("a", large), w.sam, w.fay)
		w.refused(w.resolve(a, w.admin, api.StatusSucceeded), api.ProblemNotUnknown, "approved")
		w.shop.next(performAndHangUp)
		w.process(a)

		onlooker := w.addPerson("onlooker", []models.Role{models.RoleReviewer, models.RoleAuditor})
		for _, caller := range []auth.Caller{w.bot, w.auditor, onlooker} {
			w.refused(w.resolve(a, caller, api.StatusFailed), api.ProblemForbidden)
		}
		w.refused(w.resolve(a, w.rex, api.StatusFailed), api.ProblemNotFound)
		w.refused(w.resolve(a, w.sue, api.StatusCancelled), api.ProblemInvalidRequest, "outcome")
		_, err := w.Resolve(w.ctx, w.sue, a.ID, api.Resolution{Outcome: api.StatusFailed, Comment: " "})
		w.refused(err, api.ProblemInvalidRequest, "comment")
		w.is(a, api.StatusUnknown)

		testenv.Must(t, w.resolve(a, w.sue, api.StatusSucceeded))
		w.refused(w.resolve(a, w.admin, api.StatusFailed), api.ProblemNotUnknown, "succeeded")
		w.shop.saw(1, 1)
	})
}

func TestARetryThatExpiresBehindAnUnknownIsNotInvitedBack(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		first := w.unknown("a")
		retry := w.is(w.refund("a", small), api.StatusApproved)
		w.pass(retry, "run_by")
		retry = w.is(w.process(retry), api.StatusExpired, api.CodeRunWindowExpired)
		testenv.Contains(t, describe.Message(retry), first.ID, "Do not submit it again")
		w.shop.saw(1, 1)
	})
}

func TestFailedMustWaitWhileTheToolMayStillBeAtWork(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		for _, giveUp := range []fault{refuse(504), refuse(502), performAndHangUp} {
			w.shop.next(giveUp)
			a := w.is(w.refund("a", small), api.StatusUnknown)
			w.refused(w.resolve(a, w.admin, api.StatusFailed), api.ProblemCallUnderWay)
			w.pass(a, "in_flight_until")
			testenv.Must(t, w.resolve(a, w.admin, api.StatusFailed))
		}
	})
}
