package approvals_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (w *world) pause(scope models.PauseScope, name string) {
	w.t.Helper()
	testenv.Must(w.t, w.Pause(w.ctx, w.admin, scope, name, "Incident 7."))
}

func (w *world) resume(scope models.PauseScope, name string) {
	w.t.Helper()
	testenv.Must(w.t, w.tryResume(w.admin, admin.Resumption{Scope: scope, Name: name}))
}

func (w *world) tryResume(by auth.Caller, resumption admin.Resumption) error {
	_, err := w.Resume(w.ctx, by, resumption)
	return err
}

func TestPauseDeniesWhatItCoversAndLetsPendingActionsWait(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		outcome := func(agent auth.Caller, submission api.Submission) api.Code {
			return w.process(w.submit(agent, submission)).Code
		}
		const ran, paused = api.Code(api.StatusSucceeded), api.CodePaused
		for _, c := range []struct {
			scope models.PauseScope
			name  string
			want  []api.Code
		}{
			{models.PauseAgent, "bot", []api.Code{paused, paused, ran}},
			{models.PauseTool, "refund", []api.Code{paused, ran, paused}},
			{models.PauseEverything, "", []api.Code{paused, paused, paused}},
		} {
			w.pause(c.scope, c.name)
			testenv.Equal(t, []api.Code{
				outcome(w.bot, refundOf("a", small)), outcome(w.bot, proposal("notify", "{}")), outcome(w.otherBot, refundOf("a", small)),
			}, c.want)
			w.resume(c.scope, c.name)
		}
		w.shop.saw(2, 2)

		approved, waiting, hasty := w.approved("a"), w.refund("b", medium), w.refund("c", medium)
		w.pause(models.PauseTool, "refund")
		w.pause(models.PauseAgent, "bot")
		w.resume(models.PauseAgent, "bot")
		w.is(w.process(approved), api.StatusApproved)
		w.is(w.process(w.approve(hasty, w.rex)), api.StatusApproved)
		w.is(w.process(w.skipWait(waiting)), api.StatusPending, api.CodeApprovalRequired)
		testenv.Contains(t, describe.Message(w.reload(approved)), "held until a pause is lifted", "paused the tool refund. Incident 7.")
		denied := w.is(w.refund("a", small), api.StatusDenied, paused)
		testenv.Contains(t, describe.Message(denied), "paused the tool refund. Incident 7.", "once the pause is lifted")
		w.shop.saw(2, 2)

		w.resume(models.PauseTool, "refund")
		w.is(w.process(denied), api.StatusDenied, paused)
		for _, a := range []*models.Action{approved, hasty, w.approve(waiting, w.rex)} {
			w.is(w.process(a), api.StatusSucceeded)
		}
		w.shop.saw(5, 5)
		w.rowsAgreeWithTheLog()
	})
}

func TestPauseReachesWorkThatHasBegun(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		reading := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), reading)
		w.pause(models.PauseEverything, "")
		testenv.True(t, finish().Held())
		w.shop.sawNothing()
		testenv.Must(t, w.cancel(reading, w.bot))
		w.resume(models.PauseEverything, "")

		w.shop.next(performAndHangUp)
		uncertain, sent := w.is(w.refund("b", small), api.StatusRunning), w.approved("c")
		finish = w.processUntil(w.shop.holdCall(behave), sent)
		w.pause(models.PauseAgent, "bot")
		w.is(finish(), api.StatusSucceeded)
		testenv.Contains(t, w.is(w.process(w.skipWait(uncertain)), api.StatusUnknown).Detail, "not sent again", "paused the agent bot")
		w.shop.saw(2, 2)
	})
}

func TestAPauseStopsTheRunWindowAndResumingStartsItAfresh(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		late, unseen, twice := w.approved("a"), w.approved("b"), w.approved("c")
		w.pause(models.PauseEverything, "")
		pauses, err := w.Pauses(w.ctx, w.admin)
		testenv.Must(t, err)
		w.pass(late, "run_by") // Its time was up before the pause.
		w.set(unseen, "run_by", pauses[0].PausedAt+1)
		w.set(twice, "run_by", pauses[0].PausedAt+1)
		w.pause(models.PauseEverything, "")
		testenv.True(t, w.process(twice).Held())
		w.pause(models.PauseTool, "refund")
		w.resume(models.PauseEverything, "")
		testenv.Must(t, w.worker.Sweep(w.ctx))
		w.is(late, api.StatusExpired, api.CodeRunWindowExpired)
		testenv.Contains(t, describe.Message(w.process(twice)), "paused the tool refund")
		testenv.True(t, w.process(unseen).Held())
		w.shop.sawNothing()

		w.resume(models.PauseTool, "refund")
		for _, a := range []*models.Action{unseen, twice} {
			testenv.Less(t, a.RunBy, w.reload(a).RunBy)
			w.is(w.process(a), api.StatusSucceeded)
		}
		testenv.Contains(t, w.history(twice), "approved held released running")
		w.shop.saw(2, 2)
		w.rowsAgreeWithTheLog()
	})
}

func TestAHeldActionLetsOthersPassAndCanBeCancelled(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		first, second, unwanted := w.approved("a"), w.approved("a"), w.approved("a")
		w.shop.setUnreadable(true)
		w.process(first) // It now has the order to itself.
		w.shop.setUnreadable(false)
		w.pause(models.PauseAgent, "bot")
		for _, a := range []*models.Action{first, second, unwanted} {
			testenv.True(t, w.process(w.skipWait(a)).Held())
		}
		w.is(w.process(w.submit(w.otherBot, refundOf("a", small))), api.StatusSucceeded)

		held, err := w.HeldBy(w.ctx, w.admin, models.PauseAgent, "bot")
		testenv.Must(t, err)
		testenv.Equal(t, ids(held...), ids(first, second, unwanted))
		_, err = w.HeldBy(w.ctx, w.sam, models.PauseAgent, "bot")
		w.refused(err, api.ProblemForbidden)
		resumption := admin.Resumption{
			Scope: models.PauseAgent, Name: "bot", Shown: new(admin.LastApproval(held[:2])), Cancel: func(*models.Action) bool { return true },
		}
		w.refused(w.tryResume(w.admin, resumption), api.ProblemInvalidRequest, "More has been approved")
		resumption.Shown, resumption.Cancel = new(admin.LastApproval(held)), func(a *models.Action) bool { return a.ID == unwanted.ID }
		testenv.Must(t, w.tryResume(w.admin, resumption))
		resumption.Cancel = func(*models.Action) bool { return true }
		w.refused(w.tryResume(w.admin, resumption), api.ProblemNotFound) // A stale page cancels nothing.

		testenv.Equal(t, w.process(second).BlockedBy, first.ID)
		w.is(w.process(first), api.StatusSucceeded)
		w.is(w.process(second), api.StatusSucceeded)
		w.is(w.process(unwanted), api.StatusCancelled)
		w.shop.saw(3, 3)
	})
}

func TestAnEditedActionGoesBackToReviewDuringAPause(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		a := w.refund("a", medium)
		_, err := w.Edit(w.ctx, w.sam, a.ID, api.Edit{ReviewDigest: a.ReviewDigest, Arguments: []byte(`{"amount": 400}`)})
		testenv.Must(t, err)
		w.pause(models.PauseEverything, "")
		w.is(w.process(a), api.StatusPending, api.CodeEdited)
	})
}

func TestOnlyAnAdminPausesAndOnlyWhatExists(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.pause(models.PauseEverything, "")
		testenv.Must(t, w.Pause(w.ctx, w.admin, models.PauseEverything, "", " Still. "))
		for _, by := range []auth.Caller{w.sam, w.auditor, w.bot, {}} {
			w.refused(w.Pause(w.ctx, by, models.PauseAgent, "bot", "Why not"), api.ProblemForbidden)
			w.refused(w.tryResume(by, admin.Resumption{Scope: models.PauseEverything}), api.ProblemForbidden)
		}
		for _, bad := range [][4]string{
			{"agent", "bot\x00", "x", "No agent"}, {"tool", "refnud", "x", "No tool"}, {"everything", "bot", "x", "Choose"}, {"run", "", "x", "Choose"},
			{"agent", "bot", " ", "needs a reason"}, {"agent", "bot", "\xff", "UTF-8"}, {"agent", "bot", strings.Repeat("x", 201), "longer"},
		} {
			w.refused(w.Pause(w.ctx, w.admin, models.PauseScope(bad[0]), bad[1], bad[2]), api.ProblemInvalidRequest, bad[3])
		}
		w.refused(w.tryResume(w.admin, admin.Resumption{Scope: models.PauseAgent, Name: "\x00"}), api.ProblemNotFound)
		_, err := w.Pauses(w.ctx, w.bot)
		w.refused(err, api.ProblemForbidden)
		pauses, err := w.Pauses(w.ctx, w.sam)
		testenv.Must(t, err)
		testenv.Equal(t, pauses, []models.Pause{{Scope: models.PauseEverything, Reason: "Still.", PausedBy: "admin@example.com", PausedAt: pauses[0].PausedAt}})

		w.resume(models.PauseEverything, "")
		var history []string
		for _, event := range w.events(&models.Action{}, audit.Paused, audit.Resumed) {
			history = append(history, event.Type+" "+event.Actor+" "+string(event.Details))
		}
		const rest = ` person:admin@example.com {"subject":"everything"}`
		testenv.Equal(t, history, []string{"pause.set" + rest, "pause.set" + rest, "pause.lifted" + rest})
	})
}

func TestRevokedAgentsOpenActionsAreDenied(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		pending, reading, fresh := w.refund("a", medium), w.approved("b"), w.submit(w.bot, refundOf("c", small))
		others := w.process(w.submit(w.otherBot, refundOf("a", medium)))
		finish := w.processUntil(w.shop.holdRead(), reading)
		testenv.Must(t, w.directory.RevokeAgent(w.ctx, w.admin, "bot"))
		testenv.Must(t, w.ReassessAgent(w.ctx, "bot"))
		denied := []*models.Action{finish(), w.process(pending)}
		// A new key does not bring back what was submitted with the one that leaked.
		_, err := w.directory.RotateAgent(w.ctx, w.admin, "bot")
		testenv.Must(t, err)
		w.is(w.refund("c", medium), api.StatusPending, api.CodeApprovalRequired)
		for _, a := range append(denied, w.process(fresh)) {
			testenv.Equal(t, w.is(a, api.StatusDenied, api.CodeToolNotAllowed).Detail, "The agent was revoked.")
		}
		testenv.Equal(t, w.is(others, api.StatusPending, api.CodeApprovalRequired).DueAt, 0)
		w.shop.sawNothing()
	})
}

func TestChangingAnAgentDeniesWhatItSubmittedBefore(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		change := func(change auth.AgentChange) {
			agent, err := w.directory.ChangeAgent(w.ctx, w.admin, "bot", change)
			testenv.Must(t, err)
			testenv.Must(t, w.ReassessAgent(w.ctx, "bot"))
			w.bot.Agent = agent
		}
		// sam has approved what turns out to be his own agent's refund.
		approved, pending := w.approve(w.refund("a", medium), w.sam), w.refund("b", medium)
		change(auth.AgentChange{Owner: new("Sam@example.com")})
		for _, a := range []*models.Action{approved, pending} {
			testenv.Contains(t, w.is(w.process(a), api.StatusDenied, api.CodeToolNotAllowed).Detail, "profile or owner")
		}
		pending = w.refund("b", medium)
		w.refused(w.vote(pending, w.sam, api.Approve), api.ProblemSelfApproval)

		change(auth.AgentChange{Owner: new("")})
		w.refused(w.vote(w.asks(w.process(pending)), w.sam, api.Approve), api.ProblemSelfApproval)
		change(auth.AgentChange{Profile: new("sales")})
		w.is(w.process(pending), api.StatusDenied, api.CodeToolNotAllowed)
		w.shop.sawNothing()
	})
}

func TestWhatAPauseTurnsAwayCanBeFoundAfterwards(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		testenv.Must(t, w.Pause(w.ctx, w.admin, models.PauseEverything, "", "An incident"))
		a := w.is(w.refund("a", small), api.StatusDenied, api.CodePaused)
		testenv.Equal(t, fmt.Sprint(a.Summary, " ", a.AmountMinor), "Refund order a 1000")
		testenv.Must(t, w.reconcile())
		w.shop.sawNothing()
	})
}

func TestAPauseThatHoldsManyActionsCanBeLifted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, dbtest.Postgres(t))
	w.publish(usualRules)
	a := w.approved("a")
	w.pause(models.PauseEverything, "")
	w.process(a)
	dbtest.Exec(t, w.db, `INSERT INTO actions SELECT copy.* FROM actions AS own, generate_series(1, 2000) AS n,
		jsonb_populate_record(own, jsonb_build_object('id', left(own.id, -8) || lpad(to_hex(n), 8, '0'))) AS copy WHERE own.id = ?`, a.ID)
	dbtest.Exec(t, w.db, `INSERT INTO claims (action_id, target, turn, held, duplicate_of) SELECT id, id, 1, FALSE, '' FROM actions WHERE id <> ?`, a.ID)
	var ids []string
	testenv.Must(t, w.db.Read(w.ctx).Model(&models.Action{}).Pluck("id", &ids).Error)
	var locks int
	testenv.Must(t, w.db.Write(w.ctx, func(tx *models.Tx) error {
		if _, err := w.ReleaseHeld(tx, w.admin, &models.Pause{}, ids); err != nil {
			return err
		}
		return tx.Raw("SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()").Scan(&locks).Error
	}))
	testenv.AtMost(t, locks, 64) // This is max_locks_per_transaction by default.
}

func TestAPausedActionsTargetIsNotRead(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approved("a")
		w.pause(models.PauseEverything, "")
		var read atomic.Bool
		w.shop.locked(func() { w.shop.onRead = func() { read.Store(true) } })
		testenv.True(t, w.is(w.process(a), api.StatusApproved).Held())
		testenv.False(t, read.Load())
	})
}
