package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func (w *world) queue(viewer auth.Caller, query inbox.Query) (listed []string) {
	w.t.Helper()
	page, err := w.Inbox(w.ctx, viewer, query)
	testenv.Must(w.t, err)
	for _, row := range page.Items {
		listed = append(listed, row.ID)
	}
	return listed
}

func TestWhatNeedsAttention(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		attention := inbox.Query{Tab: inbox.TabAttention}
		w.shop.next(refuse(400), refuse(400))
		w.is(w.refund("b", small), api.StatusFailed, api.CodeToolError) // No one approved it, so only its agent is told.
		failed := w.is(w.process(w.approved("b")), api.StatusFailed, api.CodeToolError)
		unknown := w.unknown("a")
		testenv.Equal(t, w.queue(w.rex, attention), ids(failed, unknown))
		counts, err := w.Counts(w.ctx, w.rex)
		testenv.Must(t, err)
		testenv.Equal(t, counts, inbox.Counts{Attention: 2})

		_, err = w.Dismiss(w.ctx, w.rex, unknown.ID)
		w.refused(err, api.ProblemInvalidRequest, "must be resolved")
		_, err = w.Dismiss(w.ctx, w.auditor, failed.ID)
		w.refused(err, api.ProblemForbidden)
		_, err = w.Dismiss(w.ctx, w.rex, failed.ID)
		testenv.Must(t, err)
		testenv.Must(t, w.resolve(unknown, w.rex, api.StatusFailed))
		testenv.Equal(t, w.queue(w.rex, attention), nil)

		denied := w.approved("b")
		w.publish(denyRefunds)
		testenv.Equal(t, w.queue(w.rex, attention), nil)
		w.is(w.process(denied), api.StatusDenied, api.CodePolicyViolation)
		testenv.Equal(t, w.queue(w.rex, attention), ids(denied))
	})
}

func TestSearchingAndNarrowingTheInbox(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		submission := refundOf("a", large)
		submission.Run = "Ärger-100%"
		first, second := w.propose(submission), w.process(w.submit(w.otherBot, refundOf("b", medium)))
		for query, want := range map[inbox.Query][]string{
			{Search: "REFUND order"}:              ids(first, second),
			{Search: "1250.50"}:                   ids(first),
			{Search: "$1,250 ärger"}:              ids(first),
			{Search: "%"}:                         ids(first),
			{Search: "r_fund"}:                    nil,
			{Search: first.ID}:                    ids(first),
			{Search: first.ID[len(first.ID)-10:]}: ids(first),
			{Search: first.ID[len(first.ID)-9:]}:  nil, // A short word would be in some id by chance.
			{Search: "\x00\xff"}:                  nil,
			{Agent: "other-bot"}:                  ids(second),
			{Tool: "notify\x00"}:                  nil,
		} {
			query.Tab = inbox.TabAll
			testenv.Equal(t, w.queue(w.sam, query), want)
		}
		choices, err := w.Choices(w.ctx, w.rex, inbox.TabNeedsMe)
		testenv.Must(t, err)
		testenv.Equal(t, choices, inbox.Choices{Tools: []string{"refund"}, Agents: []string{"other-bot"}})
	})
}

func TestTheCardCountsNeighboursThatItMayNotOpen(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		inRun := func(order string, amount float64) *models.Action {
			submission := refundOf(order, amount)
			submission.Run = "ticket-1"
			return w.propose(submission)
		}
		w.is(w.refund("a", small), api.StatusSucceeded)
		sameTarget, sameRun := w.refund("a", medium+1), inRun("b", medium)
		card := w.card(inRun("a", medium), w.rex)
		testenv.Equal(t, ids(card.SameTarget.Actions...), ids(sameTarget))
		testenv.Equal(t, ids(card.SameRun.Actions...), ids(sameRun))
		testenv.Equal(t, []int64{card.SameTarget.More, card.SameRun.More}, []int64{1, 0})
	})
}
