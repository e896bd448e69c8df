package approvals_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// decidedAfter makes a past action one that a person decided, and returns the vote.
func decidedAfter(a *models.Action, wait time.Duration, personID string, vote api.Vote) *models.Vote {
	a.ParkedAt, a.DecidedAt, a.Terms.Rules = a.CreatedAt, a.CreatedAt.Add(wait), []string{"large"}
	return &models.Vote{ID: models.NewID("vote", a.DecidedAt), ActionID: a.ID, PersonID: personID, Vote: vote, AskedAt: a.ParkedAt, CastAt: a.DecidedAt}
}

func TestInsightsShowWhoClicksThroughAQueue(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w, noon := newWorld(t, db), time.Now().Truncate(24*time.Hour).Add(-36*time.Hour)
		rejected, expired := pastRefund(noon, api.StatusRejected, 700, "USD"), pastRefund(noon, api.StatusExpired, 5, "JPY")
		expired.ParkedAt, expired.Code, expired.Terms.Rules = expired.CreatedAt, api.CodeReviewExpired, []string{"foreign", "large"}
		actions := []*models.Action{rejected, expired, pastRefund(noon.AddDate(0, 0, -10), api.StatusSucceeded, 1, "USD")}
		votes := []*models.Vote{decidedAfter(rejected, 5*time.Hour, w.fay.Person.ID, api.Reject)}
		for i := range 20 { // Each waited an hour, and got a second of Sam's attention.
			a := pastRefund(noon, api.StatusSucceeded, 100, "USD")
			actions, votes = append(actions, a), append(votes, decidedAfter(a, time.Hour+time.Duration(i)*time.Second, w.sam.Person.ID, api.Approve))
		}
		// His last vote was on his own edit, which is no haste.
		edited := actions[len(actions)-1]
		edited.Editors, edited.EditedRevision, votes[20].Revision = []string{"sam@example.com"}, 2, 2
		plant(t, db, actions)
		plant(t, db, votes)

		in, err := w.Insights(w.ctx, w.auditor, "7d")
		testenv.Must(t, err)
		testenv.Equal(t, []int{in.Whole.Count, in.Whole.Reviewed, in.Whole.Expired, len(in.Steps)}, []int{22, 22, 1, 7})
		testenv.Equal(t, in.Steps[noon.Sub(in.Whole.Start)/in.Period.Step].ByStatus, map[api.Status]int{"succeeded": 20, "rejected": 1, "expired": 1})
		testenv.Equal(t, fmt.Sprint(in.Whole.Decisions.Percentile(50), in.Whole.Decisions.Percentile(95)), "1h0m10s 1h0m19s")
		testenv.Equal(t, fmt.Sprint(in.Amounts[0].Paid, in.Amounts[1].Paid, in.Amounts[1].Proposed), "{0 ¥0} {20 $20.00} {21 $27.00}")
		testenv.Equal(t, in.Rules, []approvals.RuleUse{{Name: "large", Count: 22, Reviewed: 22, Rejected: 1}, {Name: "foreign", Count: 1, Reviewed: 1}})
		var habits []string
		for _, h := range in.Reviewers {
			habits = append(habits, fmt.Sprintln(h.Email, h.Votes, h.Approved, h.Hasty, h.Waits.Percentile(50), h.RubberStamps()))
		}
		testenv.Equal(t, habits, []string{"sam@example.com 20 20 18 1h0m9s true\n", "fay@example.com 1 0 0 5h0m0s false\n"})

		_, err = w.Insights(w.ctx, w.sam, "7d")
		w.refused(err, api.ProblemForbidden)
		_, err = w.Insights(w.ctx, w.admin, "forever")
		w.refused(err, api.ProblemInvalidParameter)
	})
}

// BenchmarkReports runs on 100,000 synthetic actions over 30 days, a third of them with a vote.
func BenchmarkReports(b *testing.B) {
	for name, open := range map[string]func(testing.TB) *models.DB{"sqlite": dbtest.SQLite, "postgres": dbtest.Postgres} {
		db := open(b)
		plant(b, db, []*models.Person{{ID: "sam", Email: "sam@example.com"}})
		var actions []*models.Action
		var votes []*models.Vote
		for i := range 100_000 {
			a := pastRefund(time.Now().Add(time.Duration(i-100_000)*25*time.Second), api.Statuses()[4+i%8], int64(i), []string{"USD", "JPY"}[i%2])
			a.Summary, a.SearchText = fmt.Sprint("Refund order ", i), fmt.Sprint(a.ID, " refund order ", i)
			a.Arguments, a.Output = fmt.Appendf(nil, `{"note":"%0200d"}`, i), fmt.Appendf(nil, `"%0500d"`, i)
			if actions = append(actions, a); i%3 == 0 {
				votes = append(votes, decidedAfter(a, time.Duration(i)*time.Millisecond, "sam", api.Approve))
			}
		}
		plant(b, db, actions)
		plant(b, db, votes)
		if name == "postgres" {
			dbtest.Exec(b, db, "ANALYZE") // Autovacuum would have, by the time that a deployment is this large.
		}
		keys, err := keyring.New(testenv.Secret)
		testenv.Must(b, err)
		s, ctx, caller := approvals.New(db, nil, keys, nil), b.Context(), auth.Operator()
		measure := func(what string, run func() error) {
			b.Run(name+"/"+what, func(b *testing.B) {
				for b.Loop() {
					testenv.Must(b, run())
				}
			})
		}
		for what, filter := range map[string]historyFilter{
			"all": {}, "day": {From: time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly)},
			"mixed": {Statuses: []api.Status{api.StatusSucceeded, api.StatusDenied}, Min: "100", Reviewer: "sam", Search: "order"},
		} {
			measure("history/"+what, func() error { _, err := s.History(ctx, caller, filter, ""); return err })
			measure("export/"+what, func() error { return export.Write(io.Discard, export.CSV, s.Export(ctx, caller, filter)) })
		}
		measure("insights", func() error { _, err := s.Insights(ctx, caller, "30d"); return err })
	}
}
