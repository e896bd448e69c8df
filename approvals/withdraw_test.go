package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (w *scene) withdraw(a *models.Action, voter auth.Caller) error {
	_, err := w.backend.Withdraw(w.ctx, voter, a.ID)
	return err
}

func TestAnApprovalCanBeWithdrawnUntilTheCall(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam, w.fay)
		w.refused(w.withdraw(a, w.sue), api.ProblemNotApproved)
		finish := w.processUntil(w.shop.holdRead(), a)
		testenv.Must(t, w.withdraw(a, w.sam))
		a = w.is(w.process(finish()), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, []int{a.Revision, a.ApprovalsGiven}, []int{1, 1})
		testenv.Equal(t, w.queue(w.sam, inbox.Query{Tab: inbox.TabNeedsMe}), ids(a))
		w.shop.sawNothing()

		finish = w.processUntil(w.shop.holdCall(behave), w.approve(a, w.sam))
		w.refused(w.withdraw(a, w.sam), api.ProblemNotPending, "too late", "running")
		w.is(finish(), api.StatusSucceeded)
		testenv.Contains(t, w.history(a), "approved vote.refused vote.withdrawn pending")
	})
}

func TestAWithdrawnApprovalCannotBeBroughtBackInTheTable(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam)
		testenv.Must(t, w.withdraw(a, w.sam))
		dbtest.Exec(t, w.db, "UPDATE votes SET withdrawn_at = 0")
		w.is(w.approve(a, w.fay), api.StatusPending, api.CodeApprovalRequired)
	})
}

func TestAGroupGainedAfterVotingApprovesNothing(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: support, tools: [refund], decision: ask, approvers: [{group: support}]}
  - {name: finance, tools: [refund], decision: ask, approvers: [{group: finance}]}`)
		a, sam := w.approve(w.refund("a", medium), w.sam), w.sam.Person
		sam.Groups = []string{"finance", "support"}
		testenv.Must(t, w.directory.SetAccess(w.ctx, w.admin, sam.Email, sam.Roles, sam.Groups))
		testenv.Must(t, w.Recount(w.ctx, sam))
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()

		testenv.Must(t, w.withdraw(a, w.sam))
		w.is(w.approve(a, w.sam), api.StatusApproved)
	})
}
