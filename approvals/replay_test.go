package approvals_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/replay"
)

const perOrder = `
  - {name: split, tools: [refund], over: {per: targets.order.id, window: 1d, amount: 100}, decision: ask}`

func (w *world) replay(rules string, edits ...edit) replay.Report {
	w.t.Helper()
	report, err := w.Replay(w.ctx, w.load(rules, edits...), time.Hour, replay.Times{})
	testenv.Must(w.t, err)
	return report
}

func TestAReplayTotalsByTheCandidatesOwnVerdicts(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + perOrder)
		w.is(w.refund("a", 60), api.StatusSucceeded)
		rejected := w.asks(w.refund("a", 50))
		behind := w.asks(w.refund("a", 20))
		testenv.Must(t, w.vote(rejected, w.rex, api.Reject))
		last := w.is(w.refund("a", 15), api.StatusSucceeded)

		// The rejected one counted for as long as it was pending.
		same := w.replay(allowSmall + perOrder)
		testenv.Equal(t, []int{same.Actions, same.Unchanged}, []int{4, 4})

		// Once it is let through it counts for good, and takes the room of those behind it.
		looser := w.replay(allowSmall + strings.Replace(perOrder, "100", "130", 1))
		testenv.Equal(t, looser.Changes["ask_to_allow"].Examples, ids(rejected, behind))
		testenv.Equal(t, looser.Changes["allow_to_ask"].Examples, ids(last))
		testenv.Equal(t, []int{looser.ReviewsSaved, looser.ReviewsAdded}, []int{2, 1})
		testenv.Equal(t, []string{looser.LetThrough.Money.String(), looser.LetThroughRejected.Money.String()}, []string{"$70.00", "$50.00"})

		// One that is denied leaves its room to them.
		stricter := w.replay(allowSmall + perOrder + "\n  - {name: cap, tools: [refund], when: amount == 60, decision: deny}")
		testenv.Equal(t, []string{stricter.StoppedSucceeded.Money.String(), stricter.LetThrough.Money.String()}, []string{"$60.00", "$70.00"})

		// What came before the period is not compared, but is in the totals.
		testenv.Must(t, w.db.Write(w.ctx, func(tx *models.Tx) error {
			const back = 2 * time.Hour / time.Microsecond
			return tx.Exec("UPDATE actions SET authorized_at = authorized_at - ?, created_at = created_at - ? WHERE amount_minor = 6000", int64(back), int64(back)).Error
		}))
		later := w.replay(allowSmall + perOrder)
		testenv.Equal(t, []int{later.Actions, later.Unchanged}, []int{3, 3})
		shortWindow := w.replay(allowSmall + strings.Replace(perOrder, "1d", "90m", 1))
		testenv.Equal(t, shortWindow.LetThrough.Examples, ids(rejected, behind))
	})
}

func TestAReplaySaysWhatItCouldNotCompare(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules)
		paid, tooMuch, waiting := w.refund("a", small), w.refund("1", 1e9), w.submit(w.bot, refundOf("b", small))
		overtaken := w.asks(w.refund("b", medium))
		w.publish(denyRefunds)
		w.is(w.process(overtaken), api.StatusDenied, api.CodePolicyViolation)

		report := w.replay("\n  - {name: fraud, tools: [refund], hook: {url: 'https://fraud.example/'}}")
		got := map[replay.Gap][]string{}
		for gap, group := range report.NotReplayed {
			got[gap] = group.Examples
		}
		testenv.Equal(t, got, map[replay.Gap][]string{
			replay.GapHook: ids(paid), replay.GapTargets: ids(tooMuch), replay.GapUndecided: ids(waiting), replay.GapOvertaken: ids(overtaken),
		})
		testenv.Equal(t, []int{report.Actions, report.Unchanged}, []int{4, 0})

		// What another URL would have answered is not known.
		moved := w.replay(usualRules, edit{"SHOP/orders/", "SHOP/v2/orders/"})
		testenv.Equal(t, moved.NotReplayed[replay.GapTargets].Examples, ids(paid, tooMuch))
	})
}

func TestAReplayTakesTheAgentsOwnArgumentsAndCountsOnlyRealReviews(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules+grantable, editable)
		w.edited(w.refund("a", medium), w.sam, `{"amount": 5}`)
		w.granted("job", api.GrantTool)
		covered := w.is(w.propose(note(1)), api.StatusSucceeded)
		testenv.Equal(t, w.replay(usualRules+grantable).Unchanged, 3)

		open := w.replay(strings.Replace(allowSmall, "100", "500", 1))
		testenv.Equal(t, []int{open.LetThrough.Count, open.ReviewsSaved}, []int{3, 2})
		testenv.Equal(t, open.LetThroughEdited.Money.String(), "$500.00")

		noGrant := w.replay(usualRules + strings.Replace(grantable, ", grant: {scope: tool, expires: 1h}", "", 1))
		testenv.Equal(t, noGrant.Changes[replay.GrantWithdrawn].Examples, ids(covered))
		testenv.Equal(t, noGrant.ReviewsAdded, 1)

		longerGrant := w.replay(usualRules + strings.Replace(grantable, "expires: 1h", "expires: 2h", 1))
		testenv.Equal(t, longerGrant.Changes[replay.GrantWidened].Count, 2)
	})
}

func TestAReplayShowsEveryTermThatChanges(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		rules := func(signed, recent string) string {
			return "\n  - {name: signed, tools: [refund], when: amount > 20, decision: ask" + signed + "}" +
				"\n  - {name: recent, tools: [refund], when: amount <= 20, decision: ask" + recent + "}"
		}
		const passkey, recent = ", passkey: true", ", recent_sign_in: 10m"
		w.publish(rules(passkey, recent))
		w.asks(w.refund("a", 30))
		w.asks(w.refund("b", 10))
		for candidate, want := range map[string]string{
			rules(passkey, recent):        "[] 0",
			rules(passkey+recent, recent): "[] 0",
			rules("", recent):             "[passkey_dropped] 1, worth $30.00",
			rules(", approvers: [{group: support}, {group: finance}]", recent): "[more_approvers passkey_dropped] 1, worth $30.00",
			rules(passkey, ""):                             "[older_sign_in_allowed] 1, worth $10.00",
			rules(passkey, ", recent_sign_in: 1h"):         "[older_sign_in_allowed] 1, worth $10.00",
			rules(passkey, ", recent_sign_in: 5m"):         "[newer_sign_in_required] 0",
			rules(passkey, passkey):                        "[passkey_required] 0",
			rules(passkey, recent+", self_approval: true"): "[self_approval_allowed] 1, worth $10.00",
		} {
			report := w.replay(candidate)
			testenv.Equal(t, fmt.Sprint(slices.Sorted(maps.Keys(report.Changes)), report.Loosened), want)
		}
	})
}
