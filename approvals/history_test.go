package approvals_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

type historyFilter = reports.HistoryFilter

func (w *world) exported(caller auth.Caller, filter historyFilter) (records []export.Record) {
	w.t.Helper()
	for record, err := range w.reporter().Export(w.ctx, caller, filter, export.JSONLines) {
		testenv.Must(w.t, err)
		records = append(records, record)
	}
	return records
}

// selects checks that the pages of the history, their count and the export all agree on the actions.
func (w *world) selects(caller auth.Caller, filter historyFilter, want ...*models.Action) (history reports.History) {
	w.t.Helper()
	var listed, exported []string
	for cursor := new(""); cursor != nil; cursor = history.Rows.NextCursor {
		var err error
		history, err = w.reporter().History(w.ctx, caller, reports.HistoryQuery{HistoryFilter: filter, Cursor: *cursor})
		testenv.Must(w.t, err)
		for _, row := range history.Rows.Items {
			listed = append(listed, row.ID)
		}
	}
	for _, record := range w.exported(caller, filter) {
		exported = append(exported, record.ID)
	}
	if !slices.Equal(listed, ids(want...)) || !slices.Equal(exported, listed) || history.Count != len(want) {
		w.t.Errorf("%+v lists %v, counts %d and exports %v, want %v", filter, listed, history.Count, exported, ids(want...))
	}
	return history
}

// plant stores rows directly, since real actions and votes cannot be made in the past.
func plant[Row models.Action | models.Vote | models.Person](t testing.TB, db *models.DB, rows []*Row) {
	t.Helper()
	testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) error { return tx.CreateInBatches(rows, 20).Error }))
}

func pastRefund(at time.Time, status api.Status, minor int64, currency string) *models.Action {
	created := models.InstantOf(at)
	return &models.Action{
		ID: models.NewID(models.ActionIDPrefix, created), CreatedAt: created, Agent: "bot", Tool: "refund", Arguments: []byte("{}"),
		Status: status, Code: api.Code(status), AmountMinor: minor, Currency: currency,
	}
}

func TestHistoryFiltersAndTotals(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		allowed, yen, dinar := w.refund("a", small), w.refund("yen", 11), w.refund("dinar", 10.501)
		paid := w.process(w.approve(w.refund("b", large), w.sam, w.fay))
		rejected := w.refund("a", medium)
		testenv.Must(t, w.vote(rejected, w.rex, api.Reject))
		pending, denied, unknown := w.process(w.submit(w.otherBot, refundOf("a", 200))), w.propose(proposal("nothing", "{}")), w.unknown("c")

		usd := w.selects(w.auditor, historyFilter{}, unknown, denied, pending, rejected, paid, dinar, yen, allowed).Totals[2]
		testenv.Equal(t, []string{usd.Paid.Sum.String(), usd.Unknown.Sum.String(), usd.Open.Sum.String(), usd.NotPaid.Sum.String(), usd.Proposed.Sum.String()},
			[]string{"$1,260.50", "$10.00", "$200.00", "$500.00", "$1,970.50"})
		w.selects(w.auditor, historyFilter{Statuses: []api.Status{api.StatusDenied, api.StatusRejected}}, denied, rejected)
		w.selects(w.auditor, historyFilter{Tool: "nothing"}, denied)
		w.selects(w.auditor, historyFilter{Agent: "other-bot"}, pending)
		w.selects(w.auditor, historyFilter{Reviewer: " FAY@"}, paid)
		w.selects(w.auditor, historyFilter{Target: "Order:A"}, pending, rejected, allowed)
		w.selects(w.auditor, historyFilter{Search: "refund 1,250.50"}, paid)
		w.selects(w.auditor, historyFilter{Min: "10.501", Max: "11"}, dinar, yen)
		w.selects(w.auditor, historyFilter{Max: "10.5009"}, unknown, allowed)
		w.selects(w.auditor, historyFilter{Min: "11", Currency: "jpy"}, yen)
		w.selects(w.auditor, historyFilter{Min: "1,250.50", Max: "999999999999999"}, paid)
		w.selects(w.auditor, historyFilter{Min: "$11"}, pending, rejected, paid)
		w.selects(w.auditor, historyFilter{Min: "10,50", Max: "10,51"}, dinar)
		w.selects(w.auditor, historyFilter{ApprovedBy: "FAY@example.com", Rule: "large"}, paid)
		w.selects(w.auditor, historyFilter{RejectedBy: "rex@example.com"}, rejected)
		w.selects(w.auditor, historyFilter{RejectedBy: "fay@example.com"})
		for _, odd := range []historyFilter{{Tool: "\x00\xff"}, {Agent: "\x00"}, {Reviewer: "%"}, {Target: "\xff%"}, {Search: "\x00"}, {Rule: "\x00\""}, {To: "0001-01-01"}, {From: "9999-12-31"}} {
			w.selects(w.auditor, odd)
		}
		for _, bad := range []historyFilter{
			{Min: "1,2,3"}, {Min: "$5", Max: "€9"}, {Min: "€5", Currency: "USD"}, {Min: "$1.250"}, {Max: "1e9"}, {Min: "-1"}, {Min: "2", Max: "1"}, {Currency: "XX\x00"},
			{From: "2027-02-30"}, {From: "2027-01-02", To: "2027-01-01"}, {Statuses: []api.Status{"paid"}},
			{Zone: "PST8"}, {Date: "paid"}, {Since: "2027-01-01"}, {Review: "late"}, {Uncounted: "late"},
			{ApprovedBy: "fay"}, {RejectedBy: "nobody@example.com"}, {Reviewer: "ay@example.com"},
		} {
			_, err := w.reporter().History(w.ctx, w.auditor, reports.HistoryQuery{HistoryFilter: bad})
			w.refused(err, api.ProblemInvalidParameter)
		}

		// A reviewer's rows, totals and suggestions give away nothing that they may not see.
		testenv.Equal(t, len(w.selects(w.rex, historyFilter{Min: "0"}, unknown, pending, rejected).Totals), 1)
		names := w.selects(w.rex, historyFilter{Reviewer: "@example"}, rejected).Names
		testenv.Equal(t, fmt.Sprintln(names.Tools, names.Agents, len(names.Reviewers), names.Reviewers[0].Email), "[refund] [bot other-bot] 1 rex@example.com\n")
		for _, address := range []string{"fay@example.com", "nobody@example.com"} {
			_, err := w.reporter().History(w.ctx, w.rex, reports.HistoryQuery{HistoryFilter: historyFilter{ApprovedBy: address}})
			testenv.Contains(t, fmt.Sprint(err), `Nobody with the address "`+address+`" has voted on an action that you may see.`)
		}
	})
}

func TestHistoryPagesThroughWholeUTCDays(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w, day := newWorld(t, db), time.Date(2020, 2, 29, 0, 0, 0, 0, time.UTC)
		actions := []*models.Action{pastRefund(day.AddDate(0, 0, 1), api.StatusDenied, 1, "USD")}
		for i := range 200 {
			// No real amount is this large, but ten thousand real ones can add up to as much.
			actions = append(actions, pastRefund(day.AddDate(0, 0, 1).Add(-time.Duration(i+1)*time.Microsecond), api.StatusDenied, 1e17, "JPY"))
		}
		actions = append(actions, pastRefund(day, api.StatusDenied, 1, "JPY"), pastRefund(day.Add(-time.Microsecond), api.StatusDenied, 1, "USD"))
		plant(t, db, actions)
		history := w.selects(w.admin, historyFilter{From: "2020-02-29", To: "2020-02-29"}, actions[1:202]...)
		testenv.Equal(t, history.Totals[0].NotPaid.Sum.String(), "¥20,000,000,000,000,000,001")
	})
}

func TestExportNamesOnlyStandingVotesAndMasksArguments(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w := newWorld(t, db)
		w.publish(usualRules, edit{"irreversible: true", "sensitive: [order]"})
		w.approve(w.refund("dinar", large), w.sam, w.fay)
		record := func() export.Record { return w.exported(w.auditor, historyFilter{})[0] }
		testenv.Equal(t, record().ApprovedBy, []string{"sam@example.com", "fay@example.com"})
		testenv.Equal(t, record().Rules, []string{"large"})
		testenv.Equal(t, string(record().Arguments), `{"amount":1250.5,"order":"••••"}`)
		testenv.Lacks(t, string(canon.Marshal(record())), "dinar")

		dbtest.Exec(t, db, "UPDATE votes SET person_id = ? WHERE person_id = ?", w.bo.Person.ID, w.sam.Person.ID)
		testenv.Equal(t, record().ApprovedBy, []string{"fay@example.com"})
	})
}

func TestOnlyAnApprovalThatCountsIsAPersonsApproval(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("b", large), w.sam)
		_, err := w.Withdraw(w.ctx, w.sam, a.ID)
		testenv.Must(t, err)
		w.is(w.process(w.approve(a, w.sue, w.fay)), api.StatusSucceeded)

		w.selects(w.auditor, historyFilter{ApprovedBy: "sam@example.com"})
		w.selects(w.auditor, historyFilter{ApprovedBy: "sue@example.com"}, a)
		w.selects(w.auditor, historyFilter{Reviewer: "sam@example.com", Uncounted: "withdrawn"}, a)
		record := w.exported(w.auditor, historyFilter{})[0]
		testenv.Equal(t, record.ApprovedBy, []string{"sue@example.com", "fay@example.com"})
		testenv.Equal(t, record.UncountedVotes, []export.UncountedVote{{Voter: "sam@example.com", Vote: api.Approve, Why: api.UncountedWithdrawn}})
	})
}

func TestEveryEndHasADecision(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		allowed, denied := w.refund("a", small), w.propose(proposal("nothing", "{}"))
		pending, cancelled, rejected, approved := w.refund("a", medium), w.refund("b", medium), w.refund("c", medium), w.approved("yen")
		testenv.Must(t, w.vote(rejected, w.rex, api.Reject))
		testenv.Must(t, errors.Join(w.cancel(cancelled, w.admin), w.cancel(approved, w.admin)))
		decisions := map[string]string{}
		for _, record := range w.exported(w.auditor, historyFilter{}) {
			decisions[record.ID] = record.Decision
			testenv.Equal(t, record.DecisionAt == nil, record.ID == pending.ID)
		}
		testenv.Equal(t, decisions, map[string]string{
			allowed.ID: "allowed", denied.ID: "denied", pending.ID: "", cancelled.ID: "cancelled", rejected.ID: "rejected", approved.ID: "approved",
		})
		w.selects(w.auditor, historyFilter{Date: "decided", To: "2999-01-01"}, approved, rejected, cancelled, denied, allowed)
	})
}

func TestAnExportIsLoggedBeforeItsFirstRow(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.refund("a", small)
		exports := func() (events []struct{ Body, Payload string }) {
			var rows []struct{ Body, Payload []byte }
			testenv.Must(t, w.db.Read(w.ctx).Raw(`SELECT events.body, payloads.body AS payload
				FROM events LEFT JOIN payloads ON event_id = events.id WHERE action_id = ''`).Scan(&rows).Error)
			for _, row := range rows {
				if strings.Contains(string(row.Body), "history.exported") {
					events = append(events, struct{ Body, Payload string }{string(row.Body), string(row.Payload)})
				}
			}
			return events
		}
		for _, err := range w.reporter().Export(w.ctx, w.auditor, historyFilter{Min: "lots"}, export.CSV) {
			w.refused(err, api.ProblemInvalidParameter)
		}
		testenv.Equal(t, len(exports()), 0)

		rows := 0
		for _, err := range w.reporter().Export(w.ctx, w.auditor, historyFilter{Agent: "bot", Target: "order:a"}, export.CSV) {
			testenv.Must(t, err)
			rows++
			event := exports()[0]
			testenv.Contains(t, event.Body, `"actor":"person:auditor@example.com"`, `"format":"csv"`, `"agent":"bot"`)
			testenv.Lacks(t, event.Body, "order:a")
			testenv.Equal(t, event.Payload, `{"filter":{"target":"order:a"}}`)
		}
		testenv.Equal(t, []int{rows, len(exports())}, []int{1, 1})

		for _, age := range []time.Duration{time.Hour, -time.Hour} {
			_, err := w.EraseBefore(w.ctx, w.admin, time.Now().Add(-age))
			testenv.Must(t, err)
			testenv.Equal(t, exports()[0].Payload == "", age < 0)
		}
	})
}
