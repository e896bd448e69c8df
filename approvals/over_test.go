package approvals_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// askOver100 asks once an order's refunds pass 100 in a day.
const askOver100 = `
  - {name: split, tools: [refund], over: {per: targets.order.id, window: 24h, amount: 100}, decision: ask}`

func (w *world) isOver(a *models.Action) *models.Action {
	w.t.Helper()
	a = w.is(a, api.StatusPending, api.CodeApprovalRequired)
	testenv.Contains(w.t, strings.Join(a.Terms.Rules, " "), "split")
	return a
}

func TestOverCountsAcrossAgentsPerValue(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(allowSmall + askOver100)
		w.is(w.refund("a", 60), api.StatusSucceeded)
		w.is(w.refund("b", 60), api.StatusSucceeded)
		w.is(w.refund("a", 40), api.StatusSucceeded)
		w.isOver(w.process(w.submit(w.otherBot, refundOf("a", 0.01))))
		w.shop.saw(3, 3)
	})
}

func TestATotalBeyondAnInt64IsOverTheLimit(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + askOver100)
		w.is(w.refund("a", 1), api.StatusSucceeded)
		w.is(w.refund("a", 2), api.StatusSucceeded)
		dbtest.Exec(t, w.db, "UPDATE actions SET amount_minor = ?", int64(9e18))
		dbtest.Exec(t, w.db, "UPDATE bucket_totals SET high = count * ?", int64(9e18)>>24)
		w.isOver(w.refund("a", 3))
	})
}

func TestConcurrentSubmissionsCannotSlipUnderTogether(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + askOver100)
		// Only one of each round fits, so any two that are totalled at once would both run.
		for round, order := range []string{"a", "b", "c", "yen", "dinar"} {
			actions := make([]*models.Action, 8)
			for i := range actions {
				actions[i] = w.submit([]auth.Caller{w.bot, w.otherBot}[i%2], refundOf(order, 60))
			}
			testenv.Must(t, errors.Join(together(len(actions), func(i int) error { return w.worker.Process(w.ctx, actions[i].ID) })...))
			testenv.Equal(t, len(w.listed(w.admin, api.StatusPending)), (round+1)*(len(actions)-1))
			w.shop.saw(round+1, round+1)
		}
	})
}

func TestOverNeverAddsCurrenciesTogether(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + strings.Replace(askOver100, "targets.order.id", "tool", 1))
		for order, want := range map[string]api.Amount{
			"a": {Minor: 100_00, Currency: "USD"}, "yen": {Minor: 100, Currency: "JPY"}, "dinar": {Minor: 100_000, Currency: "KWD"},
		} {
			testenv.Equal(t, *w.is(w.refund(order, 100), api.StatusSucceeded).Amount(), want)
		}
		w.isOver(w.refund("b", 0.01))
		w.isOver(w.refund("yen", 1))
		w.isOver(w.refund("dinar", 0.001))
		w.shop.saw(3, 3)
	})
}

func TestOverCountsOnlyWhatTookEffectOrStillMay(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + askOver100)
		rejected := w.refund("a", medium)
		cancelled := w.isOver(w.refund("a", 95))
		testenv.Must(t, w.vote(rejected, w.rex, api.Reject))
		testenv.Must(t, w.cancel(cancelled, w.bot))
		w.shop.next(refuse(http.StatusBadRequest))
		w.is(w.refund("a", 95), api.StatusFailed, api.CodeToolError)

		w.unknown("a")
		w.isOver(w.refund("a", 95))
		w.shop.saw(2, 1)
	})
}

func TestOverForgetsWhatHasLeftTheWindow(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + askOver100)
		old := w.refund("a", 100)
		dbtest.Exec(t, w.db, "UPDATE tallies SET authorized_at = ?", old.AuthorizedAt.Add(-24*time.Hour))
		dbtest.Exec(t, w.db, "UPDATE bucket_totals SET slice = CAST(? AS BIGINT) >> CAST(shift AS INTEGER)", old.AuthorizedAt.Add(-24*time.Hour))
		w.is(w.refund("a", 100), api.StatusSucceeded)
	})
}

func TestNewOverRuleCountsWhatIsAlreadyInItsWindow(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.refund("a", 60)
		w.refund("b", medium)
		w.publish(allowSmall + askOver100)
		w.isOver(w.refund("a", 60))
		w.isOver(w.refund("b", 1))
		w.shop.saw(1, 1)
		w.is(w.refund("c", 60), api.StatusSucceeded)
	})
}

func TestLaterActionsDoNotPushAnEarlierOneOver(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(`
  - {name: split, tools: [refund], over: {per: targets.order.id, window: 24h, count: 1}, decision: ask, approvers: [{count: 2}]}`)
		first := w.approved("a")
		w.isOver(w.refund("a", small))
		w.is(w.process(first), api.StatusSucceeded)
	})
}

func TestOverCountsItsProfilesWhateverWhenSays(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(allowSmall + `
  - {name: split, tools: [refund], profiles: [support], when: amount > 50, over: {per: args.order, window: 1h, count: 1}, decision: deny}`)
		w.is(w.process(w.submit(w.otherBot, refundOf("a", 60))), api.StatusSucceeded)
		w.is(w.refund("a", 60), api.StatusSucceeded)
		w.is(w.refund("b", 1), api.StatusSucceeded)
		w.is(w.refund("b", 60), api.StatusDenied, api.CodePolicyViolation)
		w.shop.saw(3, 3)
	})
}

func TestActionWhoseAmountGrowsIsCountedAgainBehindTheOthers(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall+askOver100, edit{"amount: args.amount", "amount: args.amount * size(targets.order.card)"})
		w.shop.change("a", func(o *order) { o.Card = "1" })
		blocker := w.unknown("a")
		grows := w.waitsFor(w.submit(w.bot, refundOf("a", 40)), blocker)
		w.waitsFor(w.submit(w.bot, refundOf("a", 45)), blocker)
		w.shop.changeCard("a")
		testenv.Must(t, w.resolve(blocker, w.admin, api.StatusFailed))
		w.isOver(w.process(grows))
		w.shop.saw(1, 1)
	})
}
