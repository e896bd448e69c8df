package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func (w *world) quarantine() admin.Quarantined {
	w.t.Helper()
	q, err := w.Quarantine(w.ctx)
	testenv.Must(w.t, err)
	return q
}

func (w *world) resumeEverything() {
	w.t.Helper()
	w.resume(models.PauseEverything, "")
}

func (w *world) rowsAgreeWithTheLog() {
	w.t.Helper()
	_, err := w.Verify(w.ctx, w.auditor, nil, nil)
	testenv.Must(w.t, err)
}

func TestWhatWasOnItsWayToRunningIsUnknownAfterARestore(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		w.shop.next(performAndAnswer(500, ""))
		running := w.is(w.refund("a", small), api.StatusRunning)
		approved, submitted := w.approved("b"), w.submit(w.bot, note(0))
		testenv.Equal(t, w.quarantine().Unknown, ids(running, approved, submitted))
		w.resumeEverything()
		for _, a := range []*models.Action{running, approved, submitted} {
			testenv.Equal(t, w.reload(a).DueAt, 0)
			testenv.Contains(t, describe.Message(w.is(w.process(w.skipWait(a)), api.StatusUnknown)), "restored", "Do not submit it again")
			w.card(a, w.admin)
		}
		testenv.Equal(t, w.refund("b", small).BlockedBy, approved.ID)
		testenv.Equal(t, w.is(w.propose(note(0)), api.StatusPending, api.CodeLikelyDuplicate).DuplicateOf, submitted.ID)
		testenv.Must(t, w.resolve(submitted, w.admin, api.StatusSucceeded))
		w.shop.saw(1, 1)
		w.rowsAgreeWithTheLog()
	})
}

func TestARestoredPendingActionRunsOnlyOnANewApproval(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		confirmed, relaxed := w.approve(w.refund("a", large), w.sam), w.approve(w.refund("b", large), w.sue)
		w.regroup(w.sue, "sales")
		w.approve(relaxed, w.fay)
		lapsed := w.refund("a", medium)
		testenv.Equal(t, w.quarantine().Pending, ids(confirmed, relaxed, lapsed))
		w.refused(w.vote(confirmed, w.fay, api.Approve), api.ProblemForbidden, "until the pause is lifted")
		held := w.card(confirmed, w.fay)
		testenv.Equal(t, []string{held.CannotApprove, held.CannotReject}, []string{"It cannot be approved until the pause is lifted.", ""})
		w.resumeEverything()
		freed := w.card(confirmed, w.fay)
		testenv.Equal(t, freed.CannotApprove, "")
		testenv.Equal(t, []bool{held.CanEdit, freed.CanEdit}, []bool{false, true})

		w.pass(lapsed, "review_by")
		testenv.Must(t, w.worker.Sweep(w.ctx))
		told := describe.Message(w.is(lapsed, api.StatusExpired, api.CodeReviewExpired))
		testenv.Contains(t, told, "may have run already", "Do not submit it again")
		testenv.Lacks(t, told, "Nothing was executed")
		w.shop.sawNothing()

		w.is(w.process(w.approve(confirmed, w.fay)), api.StatusSucceeded)
		w.regroup(w.sue, "support") // The old approvals now suffice.
		testenv.Must(t, w.Recount(w.ctx, w.sue.Person))
		w.is(w.process(relaxed), api.StatusUnknown)
		w.shop.saw(1, 1)
		w.rowsAgreeWithTheLog()
	})
}

func TestARestoreEndsLookups(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, reconciled)
		a := w.unknown("a")
		w.quarantine()
		w.is(w.process(a), api.StatusUnknown)
		w.shop.saw(1, 1)
	})
}

func TestARestoreEndsGrants(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(grantable)
		w.is(w.process(w.granted("job", api.GrantTool)), api.StatusSucceeded)
		w.quarantine()
		w.resumeEverything()
		w.asks(w.propose(note(1)))
		w.shop.saw(1, 1)
	})
}
