package approvals_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// reports returns what the history under many filters, the insights and the census say.
func (w *world) reports(today time.Time) (lines []string) {
	w.t.Helper()
	dayBefore := today.AddDate(0, 0, -2).Format(time.DateOnly)
	for _, caller := range []auth.Caller{w.auditor, w.sam, w.fay} {
		for _, filter := range []historyFilter{
			{}, {From: dayBefore}, {To: dayBefore}, {Statuses: []api.Status{api.StatusPending}}, {Agent: "other-bot"}, {Min: "0.70", Max: "0.80"},
			{Search: "ORDER 104207"}, {Search: "0420"}, {Search: "nothing"}, {Target: "Order:104299"}, {Reviewer: "sam"}, {Currency: "JPY"},
		} {
			h, err := w.reporter().History(w.ctx, caller, reports.HistoryQuery{HistoryFilter: filter})
			testenv.Must(w.t, err)
			line := fmt.Sprint(caller.Name(), filter, h.Count, h.Totals, h.CountedSince)
			for _, row := range h.Rows.Items {
				line += " " + row.ID
			}
			lines = append(lines, line)
		}
	}
	in, err := w.reporter().Insights(w.ctx, w.auditor, "30d", time.UTC)
	testenv.Must(w.t, err)
	lastDay, err := w.reporter().Insights(w.ctx, w.auditor, "24h", time.UTC)
	testenv.Must(w.t, err)
	testenv.Equal(w.t, []int{in.Reviewers[0].Votes(), lastDay.Reviewers[0].Votes()}, []int{39, 1})
	return append(lines, fmt.Sprint(in.Whole, in.Steps[20:], in.Amounts, in.Rules, in.Reviewers, lastDay.Reviewers), fmt.Sprint(w.vitals().Census))
}

func (w *world) countRows(from string) (n int) {
	w.t.Helper()
	testenv.Must(w.t, w.db.Read(w.ctx).Raw("SELECT COUNT(*) FROM "+from).Scan(&n).Error)
	return n
}

func TestReportsAreTheSameWithSegmentsAsWithout(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		today := time.Now().UTC().Truncate(24 * time.Hour)
		var actions []*models.Action
		var votes []*models.Vote
		for i := range 120 {
			a := pastRefund(today.AddDate(0, 0, []int{-5, -2, -1}[i%3]).Add(time.Duration(i)*time.Minute), api.StatusSucceeded, int64(i), []string{"USD", "JPY"}[i%2])
			a.SearchText = fmt.Sprint(a.ID, " refund order no.", 104200+i)
			if actions = append(actions, a); i%3 == 1 {
				votes = append(votes, decidedAfter(a, time.Duration(i)*time.Second, w.sam.Person.ID, api.Approve))
			}
		}
		open, erased := actions[0], actions[7]
		open.Status, open.Agent, open.ReviewBy = api.StatusPending, "other-bot", models.InstantOf(today.AddDate(0, 0, 9))
		votes[0].CastAt, votes[1].Uncounted = models.InstantOf(time.Now()), api.UncountedWithdrawn // The first came days after its action.
		plant(t, w.db, actions)
		plant(t, w.db, votes)
		dbtest.Exec(t, w.db, "INSERT INTO viewers SELECT action_id, 'group:support', FALSE FROM votes")
		dbtest.Exec(t, w.db, "INSERT INTO action_targets VALUES (?, 't', 'order:104299', TRUE)", actions[2].ID)
		w.refund("a", medium)

		refresh := func() {
			testenv.Must(t, w.log.Seal(w.ctx))
			testenv.Must(t, w.reporter().RefreshSegments(w.ctx, 0))
			testenv.Equal(t, []int{w.countRows("segments WHERE stale"), w.countRows("segments WHERE size = 40")}, []int{1, 3})
		}
		want := w.reports(today)
		refresh()
		testenv.Equal(t, w.reports(today), want)

		// A change shows at once: before it is sealed, and after its segment is built again.
		testenv.Must(t, w.cancel(open, w.admin))
		_, err := w.Erase(w.ctx, w.admin, erased.ID)
		testenv.Must(t, err)
		for _, table := range []string{"segment_sieves", "segment_columns", "segment_names"} {
			testenv.Equal(t, w.countRows(table+" JOIN segments ON first_id = segment WHERE first_id <= '"+erased.ID+"' AND end_id > '"+erased.ID+"'"), 0)
		}
		behind := w.reports(today)
		testenv.True(t, behind[3] != want[3] && behind[6] != want[6])
		refresh()
		testenv.Equal(t, w.reports(today), behind)

		// The erased words have left the Bloom filter, which is in use: they are not found even once they are put back.
		w.set(erased, "search_text", erased.SearchText)
		testenv.Equal(t, w.reports(today)[6], behind[6])
		w.set(erased, "search_text", w.reload(erased).ID)
		dbtest.Exec(t, w.db, "DELETE FROM segments")
		testenv.Equal(t, w.reports(today), behind)
		refresh()
	})
}
