package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// grantable has support approve every note, with a grant of up to the whole tool.
const grantable = `
  - {name: notes, tools: [notify], decision: ask, approvers: [{group: support}], grant: {scope: tool, expires: 1h}}`

func (w *world) grant(a *models.Action, giver auth.Caller, scope api.GrantScope) error {
	_, err := w.Vote(w.ctx, giver, a.ID, api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest, Grant: scope})
	return err
}

// granted returns an approved note of a run, with which sam gave a grant.
func (w *world) granted(run string, scope api.GrantScope) *models.Action {
	w.t.Helper()
	a := w.propose(in(run, note(0)))
	testenv.Must(w.t, w.grant(a, w.sam, scope))
	return w.is(a, api.StatusApproved)
}

func (w *world) asks(a *models.Action) *models.Action {
	w.t.Helper()
	return w.is(a, api.StatusPending, api.CodeApprovalRequired)
}

func TestAGrantCoversOnlyItsCallOrToolInItsRun(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(grantable)
		source := w.process(w.granted("job", api.GrantCall))
		testenv.Must(t, w.grant(source, w.sam, api.GrantCall)) // A double click gives one grant.
		covered := w.is(w.propose(note(0)), api.StatusSucceeded)
		testenv.Equal(t, w.history(covered), "submitted grant.used approved running succeeded")
		testenv.Contains(t, string(w.events(covered, audit.GrantUsed)[0].Details), "sam@example.com", covered.GrantID)
		w.card(covered, w.sam)
		w.asks(w.propose(in("another job", note(0))))
		other := w.asks(w.propose(note(1)))
		w.shop.saw(2, 2)

		testenv.Must(t, w.grant(other, w.sue, api.GrantTool))
		w.is(w.propose(note(2)), api.StatusSucceeded)
		w.asks(w.propose(in("job", refundOf("a", medium))))
		w.shop.saw(3, 3)
		grants := w.runOf(source).Grants
		testenv.Equal(t, []int{len(grants), grants[0].Uses, grants[1].Uses}, []int{2, 1, 1})
		_, err := w.Verify(w.ctx, w.auditor, nil)
		testenv.Must(t, err)
	})
}

func TestAGrantThatHasEndedCoversNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		revoke := func(source *models.Action) {
			_, err := w.RevokeGrant(w.ctx, w.sue, source.RunID, w.runOf(source).Grants[0].ID)
			testenv.Must(t, err)
		}
		for run, end := range map[string]func(source *models.Action){
			"revoked": revoke,
			"revoked, and the column cleared": func(source *models.Action) {
				revoke(source)
				dbtest.Exec(t, w.db, "UPDATE grants SET revoked_at = 0 WHERE action_id = ?", source.ID)
			},
			"approval withdrawn": func(source *models.Action) {
				_, err := w.Withdraw(w.ctx, w.sam, source.ID)
				testenv.Must(t, err)
			},
			"no longer offered": func(*models.Action) { w.publish(grantable + "\n  - {name: also, tools: [notify], decision: ask}") },
			"another rule asks": func(*models.Action) {
				w.publish(grantable + "\n  - {name: also, tools: [notify], decision: ask, grant: {scope: tool}}")
			},
			"offer narrowed": func(*models.Action) {
				w.publish("\n  - {name: notes, tools: [notify], decision: ask, grant: {scope: call}}")
			},
			"offer shortened": func(*models.Action) {
				w.publish("\n  - {name: notes, tools: [notify], decision: ask, grant: {scope: tool, expires: 1ms}}")
			},
			"giver left the group": func(*models.Action) {
				dbtest.Exec(t, w.db, "UPDATE people SET group_names = '[]' WHERE id = ?", w.sam.Person.ID)
			},
			"giver disabled": func(*models.Action) {
				dbtest.Exec(t, w.db, "UPDATE people SET disabled_at = 1 WHERE id = ?", w.sam.Person.ID)
			},
		} {
			t.Log(run)
			dbtest.Exec(t, w.db, `UPDATE people SET disabled_at = 0, group_names = '["support"]' WHERE id = ?`, w.sam.Person.ID)
			w.publish(grantable)
			end(w.granted(run, api.GrantTool))
			w.asks(w.propose(in(run, note(1))))
		}
		w.shop.sawNothing()
	})
}

func TestAGrantExpires(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish("\n  - {name: notes, tools: [notify], decision: ask, grant: {scope: tool, expires: 1ms}}")
		source := w.granted("job", api.GrantTool)
		testenv.Eventually(t, "the grant expires", func() bool { return !w.runOf(source).Grants[0].Active })
		w.publish(grantable) // A longer offer does not bring it back.
		w.asks(w.propose(note(1)))
		w.shop.sawNothing()
	})
}

func TestAGrantIsCheckedAgainJustBeforeTheCall(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(grantable)
		source := w.granted("job", api.GrantCall)
		covered := w.is(w.propose(note(0)), api.StatusApproved) // It waits its turn behind the same call.
		_, err := w.RevokeGrant(w.ctx, w.admin, source.RunID, covered.GrantID)
		testenv.Must(t, err)
		w.is(w.process(source), api.StatusSucceeded)
		testenv.Equal(t, w.asks(w.process(w.skipWait(covered))).GrantID, "")
		w.shop.saw(1, 1)
	})
}

func TestAGrantNeverBeatsADenyOrTheBarOnSelfApproval(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(grantable + "\n  - {name: seven, tools: [notify], when: args.n == 7, decision: deny}")
		w.granted("job", api.GrantTool)
		w.is(w.propose(note(7)), api.StatusDenied, api.CodePolicyViolation)
		own := note(1)
		own.OnBehalfOf = "sam@example.com"
		w.asks(w.propose(own))
		w.shop.sawNothing()
	})
}

func TestAGrantThatIsNotOnOfferIsRefusedWithItsVote(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: notes, tools: [notify], decision: ask, approvers: [{group: support}], grant: {scope: call}}
  - {name: two, tools: [notify], when: args.n == 2, decision: ask, approvers: [{group: finance}], grant: {scope: tool}}`)
		for _, c := range []struct {
			submission api.Submission
			scope      api.GrantScope
			code       api.ProblemCode
			words      string
		}{
			{in("job", refundOf("a", medium)), api.GrantCall, api.ProblemNotGrantable, "no grant"},
			{in("", note(0)), api.GrantCall, api.ProblemNotGrantable, "no grant"},
			{note(1), api.GrantTool, api.ProblemNotGrantable, "exact call"},
			{note(2), api.GrantCall, api.ProblemNotGrantable, "alone is not enough"},
			{note(3), "everything", api.ProblemInvalidRequest, `"call" or "tool"`},
		} {
			a := w.propose(c.submission)
			w.refused(w.grant(a, w.sam, c.scope), c.code, c.words)
			testenv.Equal(t, w.asks(w.process(a)).ApprovalsGiven, 0)
		}
		w.shop.sawNothing()
	})
}
