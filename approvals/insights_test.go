package approvals_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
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

		in, err := w.reporter().Insights(w.ctx, w.auditor, "7d", time.UTC)
		testenv.Must(t, err)
		testenv.Equal(t, []int{in.Whole.Count, in.Whole.Reviewed, in.Whole.Expired, len(in.Steps)}, []int{22, 22, 1, 7})
		testenv.Equal(t, in.Steps[noon.Sub(in.Whole.Start)/in.Period.Step].ByStatus, map[api.Status]int{"succeeded": 20, "rejected": 1, "expired": 1})
		testenv.Equal(t, fmt.Sprint(in.Whole.Decisions.Percentile(50), in.Whole.Decisions.Percentile(95)), "1h0m10s 1h0m19s")
		testenv.Equal(t, fmt.Sprint(in.Amounts[0].Paid, in.Amounts[1].Paid, in.Amounts[1].Proposed), "{0 ¥0} {20 $20.00} {21 $27.00}")
		testenv.Equal(t, in.Rules, []reports.RuleUse{{Name: "large", Count: 22, Reviewed: 22, Rejected: 1}, {Name: "foreign", Count: 1, Reviewed: 1}})
		var habits []string
		for _, h := range in.Reviewers {
			habits = append(habits, fmt.Sprintln(h.Person.Email, h.Votes(), h.Approved, h.Hasty, h.Waits.Percentile(50), h.RubberStamps()))
		}
		testenv.Equal(t, habits, []string{"sam@example.com 20 20 18 1h0m9s true\n", "fay@example.com 1 0 0 5h0m0s false\n"})

		_, err = w.reporter().Insights(w.ctx, w.sam, "7d", time.UTC)
		w.refused(err, api.ProblemForbidden)
		_, err = w.reporter().Insights(w.ctx, w.admin, "forever", time.UTC)
		w.refused(err, api.ProblemInvalidParameter)
	})
}

func TestAdminsRequestsAreInTheHistoryAndInNoFigure(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w, earlier := newWorld(t, db), time.Now().Add(-3*time.Hour)
		refund, request := pastRefund(earlier.Add(-48*time.Hour), api.StatusSucceeded, 100, "USD"), pastRefund(earlier.Add(-47*time.Hour), api.StatusRejected, 0, "")
		request.Agent, request.Tool = models.RequestAgent, models.RequestPrefix+"invite"
		votes := []*models.Vote{decidedAfter(refund, time.Minute, w.sam.Person.ID, api.Approve), decidedAfter(request, 47*time.Hour, w.sam.Person.ID, api.Reject)}
		plant(t, db, []*models.Action{refund, request})
		plant(t, db, votes)
		for range 2 { // From the tables, and then from segments.
			in, err := w.reporter().Insights(w.ctx, w.auditor, "7d", time.UTC)
			testenv.Must(t, err)
			sam := in.Reviewers[0]
			testenv.Equal(t, fmt.Sprint(in.Whole.Count, in.Whole.Decisions, sam.Approved, sam.Rejected, sam.Waits), "1 [1m0s] 1 0 [1m0s]")
			w.selects(w.auditor, historyFilter{}, request, refund)
			w.selects(w.auditor, historyFilter{Agent: models.RequestAgent}, request)
			w.selects(w.auditor, historyFilter{Agent: reports.EveryAgent}, refund)
			testenv.Must(t, w.reporter().RefreshSegments(w.ctx, 0))
		}
		vitals, err := w.reporter().Vitals(w.ctx)
		testenv.Must(t, err)
		testenv.Equal(t, len(vitals.Decisions), 0)
	})
}
