package approvals_test

import (
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy/replay"
)

// The order's note holds its manager's address. Nothing watches it.
const (
	inSteps   = "approvers: [{group: support}, {group: finance}], in_order: true"
	byManager = "approvers: [{person: targets.order.note}]"
	escalates = ", escalate: {after: 2h, to: managers}"
)

func asks(terms string) string {
	return "\n  - {name: team, tools: [refund], decision: ask, " + terms + "}"
}

func (w *world) managedBy(address string) { w.shop.change("a", func(o *order) { o.Note = address }) }

func (w *world) addManager() auth.Caller {
	return w.addPerson("mia", []models.Role{models.RoleReviewer}, "managers")
}

// waited moves an action's review into the past.
func (w *world) waited(a *models.Action, d time.Duration) {
	dbtest.Exec(w.t, w.db, "UPDATE actions SET parked_at = parked_at - ?, escalates_at = escalates_at - ? WHERE id = ? AND escalates_at > 0",
		models.Instant(0).Add(d), models.Instant(0).Add(d), a.ID)
}

func TestStepsOpenOneAtATime(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(asks(inSteps), "{channel: mail}")
		a := p.refund("a", large)
		testenv.Equal(t, describe.Explanation(a), "Waiting for 2 approvals, next from support.")
		p.mailed("Needs review", "bo sam sue")
		testenv.Equal(t, p.inbox(p.fay, inbox.TabWaiting), ids(a))
		p.refused(p.vote(a, p.fay, api.Approve), api.ProblemNoOpenSeat, "not your turn yet; support is next")

		p.approve(a, p.sam)
		p.mailed("Needs review", "bo fay")
		testenv.Equal(t, p.inbox(p.fay, inbox.TabNeedsMe), ids(a))
		_, err := p.Withdraw(p.ctx, p.sam, a.ID)
		testenv.Must(t, err)
		p.mailed("Back for review", "bo sam sue")
		p.refused(p.vote(a, p.fay, api.Approve), api.ProblemNoOpenSeat, "not your turn")

		// A revision starts from the first step. Bo is in both groups, so support can still approve after him.
		p.approve(a, p.sue, p.fay)
		p.shop.changeCard("a")
		a = p.is(p.process(a), api.StatusPending, api.CodeTargetChanged)
		p.refused(p.vote(a, p.fay, api.Approve), api.ProblemNoOpenSeat, "not your turn")
		p.is(p.process(p.approve(a, p.bo, p.sam)), api.StatusSucceeded)
		testenv.Must(t, p.verifyLog())
	})
}

func TestAPolicyCannotLoosenTheOrderOrEscalationOfAWaitingAction(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		mia := w.addManager()
		w.publish(asks(inSteps))
		a := w.refund("a", large)
		w.publish(asks("approvers: [{group: support}, {group: finance}]" + escalates))
		a = w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.set(a, "parked_at", a.ParkedAt.Add(-3*time.Hour))
		w.refused(w.vote(a, w.fay, api.Approve), api.ProblemNoOpenSeat, "not your turn")
		w.refused(w.vote(a, mia, api.Approve), api.ProblemNotFound)
	})
}

func TestOnlyThePersonWhomARuleNamesTakesTheSeat(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(asks(byManager), "{channel: mail}")
		p.managedBy("Rex Ruiz <REX@example.com>")
		a := p.refund("a", large)
		testenv.Equal(t, describe.Explanation(a), "Waiting for 1 approval, from rex@example.com.")
		p.mailed("Needs review", "rex")
		testenv.Equal(t, p.inbox(p.rex, inbox.TabNeedsMe), ids(a))
		p.refused(p.vote(a, p.bo, api.Approve), api.ProblemNotFound)

		// The new manager takes the old one's place, and does not join them.
		p.approve(a, p.rex)
		p.managedBy("fay@example.com")
		a = p.is(p.process(a), api.StatusPending, api.CodeTargetChanged)
		testenv.Equal(t, []any{a.Revision, a.ApprovalsGiven, a.ApprovalsNeeded}, []any{2, 0, 1})
		p.refused(p.vote(a, p.rex, api.Approve), api.ProblemNotEligible, "Only fay@example.com")
		p.shop.sawNothing()
		p.is(p.process(p.approve(a, p.fay)), api.StatusSucceeded)
		testenv.Equal(t, p.seating(a), "rex:voided fay:fay@example.com")
		testenv.Must(t, p.verifyLog())
	})
}

func TestAPolicyThatNamesSomeoneElseAddsThem(t *testing.T) {
	eachPost(t, func(t *testing.T, w *post) {
		const routes = "{channel: mail}, {channel: hook}"
		w.route(asks(byManager), routes)
		w.managedBy("rex@example.com")
		a := w.refund("a", large)
		w.mailed("Needs review", "rex")
		w.route(asks(`approvers: [{person: "'fay@example.com'"}]`), routes)
		w.process(a)
		w.mailed("Needs review", "fay")
		testenv.Equal(t, len(w.hook.Take()), 2)
		a = w.is(w.approve(a, w.fay), api.StatusPending, api.CodePolicyChanged)
		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
	})
}

func TestASeatThatItsPersonCannotTakeNeverOpensToAnyone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		mia := w.addManager()
		causes := map[string]string{
			"": "gave no e-mail address", "finance": "gave no e-mail address", "stranger@example.com": "is not an active reviewer",
			"admin@example.com": "is not an active reviewer", "olga@example.com": "may not approve as its requester",
		}
		w.publish(asks(byManager))
		for manager, cause := range causes {
			w.managedBy(manager)
			testenv.Contains(t, w.is(w.refund("a", small), api.StatusDenied, api.CodeNoApprover).Detail, cause)
		}
		w.managedBy("rex@example.com")
		waiting := w.is(w.refund("a", small), api.StatusPending, api.CodeApprovalRequired)
		w.disable(w.rex)
		testenv.Must(t, w.Recount(w.ctx, w.rex.Person))
		w.is(w.process(waiting), api.StatusDenied, api.CodeNoApprover)

		w.publish(asks(byManager + escalates))
		for manager := range causes {
			w.managedBy(manager)
			a := w.is(w.refund("a", small), api.StatusPending, api.CodeApprovalRequired)
			testenv.Contains(t, describe.Explanation(a), "from managers, once it escalates at 20")
			w.refused(w.vote(a, w.bo, api.Approve), api.ProblemNotFound)
			w.refused(w.vote(a, mia, api.Approve), api.ProblemNotEligible, "escalates to managers")
			w.waited(a, 2*time.Hour)
			w.is(w.process(w.approve(a, mia)), api.StatusSucceeded)
		}
	})
}

func TestAnEscalationHoldsByTheClockAndNeverLowersTheCount(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		mia := w.addManager()
		w.publish(asks(inSteps + escalates))
		a := w.refund("a", large)
		w.waited(a, 2*time.Hour-time.Minute)
		w.refused(w.vote(a, mia, api.Reject), api.ProblemNotEligible, "escalates to managers once it has waited for 2h")

		w.waited(a, time.Minute) // No sweeper runs.
		testenv.Equal(t, w.card(a, mia).CannotApprove, "")
		a = w.is(w.approve(a, mia), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, []int{a.ApprovalsGiven, a.ApprovalsNeeded}, []int{1, 2})
		w.is(w.approve(a, mia), api.StatusPending, api.CodeApprovalRequired)
		w.is(w.process(w.approve(a, w.fay)), api.StatusSucceeded)

		escalations := w.events(a, audit.Escalated)
		testenv.Equal(t, []any{len(escalations), escalations[0].Actor}, []any{1, audit.System})
		testenv.Equal(t, w.card(a, mia).Votes[0].Seats, []api.Seat{{Rule: "team", Group: "support", Escalated: true}})
		testenv.Must(t, w.verifyLog())
	})
}

func TestTheSweeperTellsTheGroupOfAnEscalationOnce(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		mia := p.addManager()
		p.route(asks("approvers: [{group: finance}]"+escalates)+"\n  - {name: legal, when: amount > 1000, tools: [refund], decision: ask, approvers: [{group: support}]}",
			"{channel: mail}")
		open, filled := p.refund("a", medium), p.approve(p.refund("b", large), p.fay)
		p.later()
		p.mail.Take()
		testenv.Equal(t, p.inbox(mia, inbox.TabNeedsMe), nil)

		p.waited(open, 2*time.Hour)
		p.waited(filled, 2*time.Hour)
		for range 2 {
			testenv.Must(t, p.worker.Sweep(p.ctx))
		}
		p.mailed("Escalated", "bo fay mia")
		testenv.Equal(t, p.inbox(mia, inbox.TabNeedsMe), ids(open))
		testenv.Equal(t, describe.Explanation(p.reload(open)), "Waiting for 1 approval, from finance. It has escalated to managers.")
		testenv.Equal(t, []int{len(p.events(open, audit.Escalated)), len(p.events(filled, audit.Escalated))}, []int{1, 0})
		testenv.Equal(t, p.reload(filled).EscalatesAt, 0)
	})
}

func TestAdminsAreWarnedOfAPersonOrAnEscalationThatCannotApprove(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(asks("approvers: [{person: cfo@example.com}, {person: targets.order.note}]" + escalates))
		readiness, err := w.Readiness(w.ctx, w.admin)
		testenv.Must(t, err)
		testenv.Equal(t, readiness.Groups, []string{"managers"})
		testenv.Contains(t, readiness.Problems[0].Cause, "escalates to managers, which has no active reviewer")
		testenv.Contains(t, readiness.Problems[1].Cause+readiness.Problems[1].Remedy, "before it escalates", "cfo@example.com as an active reviewer")
	})
}

func TestAReplayShowsChangesOfOrderAndEscalation(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(asks(inSteps + escalates))
		w.refund("a", large)
		for terms, want := range map[string]replay.Change{
			"approvers: [{group: support}, {group: finance}]" + escalates:                 replay.OrderDropped,
			"approvers: [{group: finance}, {group: support}], in_order: true" + escalates: replay.OtherOrder,
			inSteps + ", escalate: {after: 1h, to: managers}":                             replay.EscalationWidened,
			inSteps: replay.EscalationNarrowed,
			"approvers: [{group: support}, {person: cfo@example.com}], in_order: true" + escalates: replay.OtherApprovers,
			byManager: "ask_to_deny",
		} {
			testenv.True(t, w.replay(asks(terms)).Changes[want] != nil)
		}
		testenv.Equal(t, w.replay(asks(inSteps+escalates)).Unchanged, 1)
	})
}
