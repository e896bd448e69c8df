package approvals_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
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

func (w *scene) asks(a *models.Action) *models.Action {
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
		_, err := w.Verify(w.ctx, w.auditor, nil, nil)
		testenv.Must(t, err)
	})
}

func TestAGrantOfOneCallCoversItsOtherSpellings(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish("\n  - {name: writes, tools: [write_file], decision: ask, grant: {scope: call}}\nfiles: {}")
		write := func(path, content string) *models.Action {
			return w.propose(in("job", proposal("write_file", fmt.Sprintf(`{"path": %q, "content": %q}`, path, content))))
		}
		source := write("./a", "one")
		testenv.Must(t, w.grant(source, w.sam, api.GrantCall))
		w.is(w.process(source), api.StatusSucceeded)
		w.is(write("/work/a", "one"), api.StatusSucceeded)
		w.asks(write("b", "one"))
		w.asks(write("a", "two"))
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

func TestAGrantSaysWhyItEndedAndStaysEnded(t *testing.T) {
	const sam = "sam@example.com"
	reviewer, auditor, support := []models.Role{models.RoleReviewer}, []models.Role{models.RoleAuditor}, []string{"support"}
	type step func(w *world) error
	publish := func(rules string) step {
		return func(w *world) error {
			w.publish(rules)
			return nil
		}
	}
	access := func(roles []models.Role, groups []string) step {
		return func(w *world) error { return w.directory.SetAccess(w.ctx, w.admin, sam, roles, groups) }
	}
	ignoring := func(_ any, err error) error { return err }
	owner := func(email string) step {
		return func(w *world) error {
			return ignoring(w.directory.ChangeAgent(w.ctx, w.admin, "bot", auth.AgentChange{Owner: &email}))
		}
	}
	const notes = "\n  - {name: notes, tools: [notify], decision: ask, "
	for name, c := range map[string]struct {
		end, undo step
		why       string
	}{
		"rule removed":      {publish(usualRules), publish(grantable), "no longer offers"},
		"another rule asks": {publish(grantable + "\n  - {name: also, tools: [notify], decision: ask}"), publish(grantable), "no longer offers"},
		"seat moved":        {publish(notes + "approvers: [{group: finance}], grant: {scope: tool}}"), publish(grantable), "no longer offers"},
		"offer narrowed":    {publish(notes + "grant: {scope: call}}"), publish(grantable), "no longer offers"},
		"offer shortened":   {publish(notes + "grant: {scope: tool, expires: 1ms}}"), publish(grantable), "expired"},
		"role lost":         {access(auditor, support), access(reviewer, support), "Its giver"},
		"group lost":        {access(reviewer, nil), access(reviewer, support), "Its giver"},
		"giver made owner":  {owner(sam), owner("olga@example.com"), "profile or owner"},
		"giver disabled": {
			func(w *world) error { return ignoring(w.directory.Disable(w.ctx, w.admin, sam)) },
			func(w *world) error { return ignoring(w.directory.Enable(w.ctx, w.admin, sam)) }, "Its giver",
		},
		"giver reset": {func(w *world) error { return ignoring(w.directory.Reset(w.ctx, w.admin, sam)) }, publish(grantable), "Its giver"},
		"agent revoked": {
			func(w *world) error { return w.directory.RevokeAgent(w.ctx, w.admin, "bot") },
			func(w *world) error { return ignoring(w.directory.RotateAgent(w.ctx, w.admin, "bot")) }, "revoked",
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.publish(grantable)
				source := w.process(w.granted("job", api.GrantTool))
				// Neither of these takes anything away.
				w.publish(grantable + "\n  - {name: seven, tools: [notify], when: args.n == 7, decision: deny}")
				testenv.Must(t, access(append(auditor, reviewer...), []string{"support", "legal"})(w))
				testenv.True(t, w.runOf(source).Grants[0].Active)

				for _, change := range []step{c.end, c.undo} {
					testenv.Must(t, change(w))
					grant := w.runOf(source).Grants[0]
					testenv.False(t, grant.Active)
					testenv.Contains(t, grant.Ended, c.why)
				}
				// An action that is submitted in the very millisecond of a revocation is denied.
				testenv.Eventually(t, "the next action is sent to review", func() bool { return w.propose(note(1)).Status == api.StatusPending })
				w.shop.saw(1, 1)
			})
		})
	}
}

func TestAGrantEndsWithItsRunsTime(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(grantable, budget("time: 1h"))
		source := w.granted("job", api.GrantTool)
		testenv.True(t, w.runOf(source).Grants[0].Active)
		dbtest.Exec(t, w.db, "UPDATE runs SET created_at = created_at - ?", time.Hour.Microseconds())
		testenv.Contains(t, w.runOf(source).Grants[0].Ended, "budget for time")
		w.publish(grantable, budget("time: 9h"))
		testenv.Contains(t, w.runOf(source).Grants[0].Ended, "budget for time")
		w.asks(w.propose(note(1)))
		w.shop.sawNothing()
	})
}

func TestAGrantExpires(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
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
	onSQLite(t, func(_ *testing.T, w *world) {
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
	onSQLite(t, func(t *testing.T, w *world) {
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

func TestPublishingSparesTheGrantThatARunsLastStepWaitsOn(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(grantable, budget("steps: 2"))
		source := w.granted("job", api.GrantCall)
		last := w.is(w.propose(note(0)), api.StatusApproved)
		w.publish(grantable+"\n# A comment"+askLarge, budget("steps: 2"))
		w.is(w.process(source), api.StatusSucceeded)
		testenv.NotEqual(t, w.is(w.process(w.skipWait(last)), api.StatusSucceeded).GrantID, "")
	})
}
