package approvals_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

func (w *world) desk() *inbox.Snapshot {
	w.t.Helper()
	desk, err := w.Snapshot(w.ctx)
	testenv.Must(w.t, err)
	return desk
}

// inbox returns the ids on the first page of a tab, and checks that a desk says the same as the database.
func (w *world) inbox(person auth.Caller, tab inbox.Tab) []string {
	w.t.Helper()
	page, err := w.Inbox(w.ctx, person, inbox.Query{Tab: tab})
	testenv.Must(w.t, err)
	desk := w.desk()
	shared, err := desk.Inbox(w.ctx, person, inbox.Query{Tab: tab})
	testenv.Must(w.t, err)
	testenv.Equal(w.t, string(canon.Marshal(shared)), string(canon.Marshal(page)))
	counts, err := w.Counts(w.ctx, person)
	testenv.Must(w.t, err)
	sharedCounts, err := desk.Counts(w.ctx, person)
	testenv.Must(w.t, err)
	testenv.Equal(w.t, sharedCounts, counts)
	var list []string
	for _, row := range page.Items {
		testenv.True(w.t, row.In(tab))
		list = append(list, row.ID)
	}
	return list
}

func TestInboxAndCardAgreeWithWhatVotePermits(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(askLarge + `
  - {name: pair, tools: [refund], when: amount == 500, decision: ask, approvers: [{group: finance, count: 1}, {count: 1}]}`)
		for _, amount := range []float64{large, medium} {
			for _, earlier := range [][]auth.Caller{nil, {w.sam}, {w.fay}, {w.bo}} {
				for _, person := range []auth.Caller{w.sue, w.fay, w.bo, w.rex, w.olga, w.admin} {
					a := w.approve(w.refund("a", amount), earlier...)
					mine, waiting, all := w.inbox(person, inbox.TabNeedsMe), w.inbox(person, inbox.TabWaiting), w.inbox(person, inbox.TabAll)
					testenv.Equal(t, slices.Concat(mine, waiting), all)
					counts, err := w.Counts(w.ctx, person)
					testenv.Must(t, err)
					testenv.Equal(t, counts.ByTab(), map[inbox.Tab]int{
						inbox.TabNeedsMe: len(mine), inbox.TabWaiting: len(waiting), inbox.TabAttention: 0, inbox.TabAll: len(all),
					})
					card, err := w.Card(w.ctx, person, a.ID)
					testenv.Equal(t, err == nil, len(all) == 1)

					counted := w.vote(a, person, api.Approve) == nil && w.reload(a).ApprovalsGiven > a.ApprovalsGiven
					testenv.Equal(t, len(mine) == 1, counted)
					testenv.Equal(t, err == nil && card.CannotApprove == "", counted)
					testenv.Must(t, w.cancel(a, w.bot))
				}
			}
		}
	})
}

func TestPeopleShareAViewpointUntilSomethingSetsThemApart(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		mine := inbox.Query{Tab: inbox.TabNeedsMe}
		likeSam := func(query inbox.Query) (names []string) {
			desk := w.desk()
			for _, other := range []auth.Caller{w.sue, w.bo, w.olga, w.fay, w.rex, w.admin, w.bot} {
				if desk.ViewKey(other, query) == desk.ViewKey(w.sam, query) {
					names = append(names, other.Name())
				}
			}
			return names
		}
		// Olga owns the agent, Bo is in finance too, and the database answers a search from later than the desk.
		a := w.refund("a", large)
		testenv.Equal(t, likeSam(mine), []string{w.sue.Name()})
		testenv.Equal(t, likeSam(inbox.Query{Tab: inbox.TabNeedsMe, Search: "refund"}), nil)
		w.approve(a, w.sue)
		testenv.Equal(t, likeSam(mine), nil)
		testenv.Must(t, w.cancel(a, w.bot))
		testenv.Equal(t, likeSam(mine), []string{w.sue.Name(), w.bo.Name(), w.olga.Name(), w.fay.Name(), w.rex.Name()})
	})
}

func TestInboxPagesByNearestDeadline(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var want []string
		for range inbox.InboxPageSize {
			want = append(want, w.refund("a", medium).ID)
		}
		want = append(ids(w.refund("a", large)), want...)

		testenv.Equal(t, w.inbox(w.sam, inbox.TabNeedsMe), want[:inbox.InboxPageSize])
		first, err := w.Inbox(w.ctx, w.sam, inbox.Query{Tab: inbox.TabNeedsMe})
		testenv.Must(t, err)
		last, err := w.Inbox(w.ctx, w.sam, inbox.Query{Tab: inbox.TabNeedsMe, Cursor: *first.NextCursor})
		testenv.Must(t, err)
		var got []string
		for _, row := range slices.Concat(first.Items, last.Items) {
			got = append(got, row.ID)
		}
		testenv.Equal(t, got, want)
		testenv.Equal(t, last.NextCursor, nil)

		for _, query := range []inbox.Query{{Tab: "other"}, {Tab: inbox.TabAll, Cursor: "1-x"}} {
			_, err := w.Inbox(w.ctx, w.sam, query)
			w.refused(err, api.ProblemInvalidParameter)
		}
	})
}

func TestDecidedRowIsInNoTab(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		rows, err := w.desk().Rows(w.ctx, w.sam, ids(w.approved("a")))
		testenv.Must(t, err)
		testenv.Equal(t, rows[0].Status, api.StatusApproved)
		testenv.False(t, rows[0].NeedsMe || rows[0].In(inbox.TabAll))
		testenv.Equal(t, w.inbox(w.sam, inbox.TabAll), nil)
	})
}

func TestCardShowsTheFactsAndTheSeats(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam)
		card := w.card(a, w.sam)
		testenv.Equal(t, card.ReviewDigest, a.ReviewDigest)
		testenv.Equal(t, card.Previous, nil)
		testenv.Equal(t, card.Revision.Facts.Call.HTTP.Headers["Authorization"].String(), "Bearer ${SHOP_TOKEN}")
		testenv.Equal(t, card.Action.Terms.Reasons, []calls.Reason{{Rule: "large", Message: "Large refunds need support and finance."}})
		testenv.Equal(t, card.Tally.Rules[0].Seats, []dualcontrol.Seat{{Group: "support", Taken: true, Holder: w.sam.Person.ID}, {Group: "finance"}})
		testenv.Equal(t, card.Votes[0].Voter.Email, w.sam.Name())
		testenv.Equal(t, []string{card.CannotApprove, card.CannotReject}, []string{"You have approved; finance is next.", ""})
		testenv.Equal(t, len(card.Timeline), 3)
		testenv.Equal(t, card.Timeline[0].Payload, nil)

		// A decision is shown as it was made, whatever becomes of the voters.
		w.process(w.approve(a, w.fay))
		_, err := w.directory.Disable(w.ctx, w.admin, w.fay.Name())
		testenv.Must(t, err)
		card = w.card(a, w.sam)
		testenv.True(t, card.Tally.Met)
		testenv.Contains(t, card.CannotReject, "succeeded")
	})
}

func TestCardOfAnActionWithNoFactsYet(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		for _, a := range []*models.Action{w.submit(w.bot, refundOf("a", small)), w.refund("gone", small)} {
			card := w.card(a, w.olga)
			testenv.Equal(t, card.Revision, nil)
			testenv.False(t, card.Tampered)
		}
	})
}

func TestRefusedVotesNeverCrowdDecisionsOffTheCard(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		a := w.refund("a", large)
		for range 505 {
			w.refused(w.vote(a, w.bot, api.Approve), api.ProblemForbidden)
		}
		w.approve(w.edited(a, w.sam, `{"amount": 1100}`), w.fay)
		card := w.card(a, w.sam)
		var types []string
		for _, event := range card.Timeline {
			types = append(types, strings.TrimPrefix(event.Type, "action."))
		}
		testenv.Equal(t, strings.Join(types, " "), "submitted pending "+strings.Repeat("vote.refused ", 10)+"submitted edited pending vote.cast")
		testenv.Equal(t, card.Edits[1].Comment, "Only the lamp")
	})
}
