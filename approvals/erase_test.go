package approvals_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// tablesHolding searches every column of every table.
func (w *world) tablesHolding(text string) (holding []string) {
	w.t.Helper()
	tables, err := w.db.Read(w.ctx).Migrator().GetTables()
	testenv.Must(w.t, err)
	for _, table := range slices.Sorted(slices.Values(tables)) {
		var rows []map[string]any
		testenv.Must(w.t, w.db.Read(w.ctx).Raw("SELECT * FROM "+table).Scan(&rows).Error)
		if strings.Contains(fmt.Sprintf("%s", rows), text) {
			holding = append(holding, table)
		}
	}
	return holding
}

func TestErasingLeavesNoTraceAndTheLogStillVerifies(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: memo, tools: [refund], decision: ask, message: "About {{ args.memo }}"}`)
		w.shop.change("a", func(o *order) { o.ID, o.Note = "marker-id", "marker-note" })
		submission := proposal("refund", `{"order": "a", "amount": 500, "memo": "marker-argument"}`)
		submission.Reason, submission.Run, submission.OnBehalfOf = "marker-reason", "marker-run", "marker@example.com"
		a, _, err := w.Submit(w.ctx, w.bot, submission, "once")
		testenv.Must(t, err)
		w.approveSaying(w.process(a), w.rex, "marker-comment")
		w.shop.next(performAndAnswer(http.StatusOK, `{"id": "marker-reference"}`))
		before := w.is(w.process(a), api.StatusSucceeded)
		for _, column := range []string{"summary", "late_answer"} {
			w.set(a, column, "marker")
		}
		w.set(a, "original_arguments", []byte(`{"memo":"marker"}`))
		rejected, kept := w.propose(submission), w.propose(proposal("notify", `{"text": "keep-me"}`))
		_, err = w.Vote(w.ctx, w.rex, rejected.ID, api.Ballot{Vote: api.Reject, ReviewDigest: rejected.ReviewDigest, Comment: "marker-no"})
		testenv.Must(t, err)
		testenv.Equal(t, w.tablesHolding("marker"), []string{"action_targets", "actions", "payloads", "revisions", "runs", "viewers", "votes"})

		for i, id := range ids(a, rejected, a) {
			erased, err := w.Erase(w.ctx, w.admin, id)
			testenv.Must(t, err)
			testenv.Equal(t, erased, i < 2)
		}
		testenv.Equal(t, w.tablesHolding("marker"), nil)
		testenv.Equal(t, w.reload(kept), kept)
		testenv.Must(t, w.reconcile())
		testenv.Equal(t, w.history(a), "submitted pending vote.cast approved running succeeded erased")

		after, created, err := w.Submit(w.ctx, w.bot, submission, "once")
		testenv.Must(t, err)
		lasting := func(a *models.Action) string {
			return fmt.Sprint(a.ID, a.Status, *a.Amount(), a.ActionDigest, a.ReviewDigest, a.Terms.Rules)
		}
		testenv.Equal(t, lasting(after), lasting(before))
		testenv.Equal(t, []bool{created, after.ErasedAt != 0, string(after.Arguments) == "{}"}, []bool{false, true, true})
		testenv.Equal(t, w.evidence(a, w.rex).Revisions[0].Votes[0].Voter.Email, "rex@example.com")
	})
}

func TestOnlyFinishedActionsAreErased(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		old, recent := w.refund("a", small), w.refund("a", small)
		open := []*models.Action{w.unknown("b"), w.refund("a", medium), w.approved("c")}
		for _, a := range open {
			_, err := w.Erase(w.ctx, w.admin, a.ID)
			w.refused(err, api.ProblemInvalidRequest, string(a.Status))
		}
		for _, caller := range []auth.Caller{w.auditor, w.rex, w.bot} {
			_, err := w.Erase(w.ctx, caller, old.ID)
			w.refused(err, api.ProblemForbidden)
			_, err = w.EraseBefore(w.ctx, caller, time.Now())
			w.refused(err, api.ProblemForbidden)
		}
		testenv.Equal(t, w.reload(old), old)

		count, err := w.EraseBefore(w.ctx, w.admin, recent.FinishedAt.Time())
		testenv.Must(t, err)
		testenv.Equal(t, []int{count, len(w.events(old, audit.Erased))}, []int{1, 1})
		for _, a := range append(open, recent) {
			testenv.Equal(t, w.reload(a), a)
		}
	})
}

func TestWorkersEraseWhatIsPastItsRetention(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		old, recent, unknown := w.refund("a", small), w.refund("a", small), w.unknown("b")
		w.pass(unknown, "finished_at")
		w.set(old, "finished_at", old.FinishedAt.Add(-2*time.Hour))
		timing := frozen()
		timing.Retention = time.Hour
		stop := w.run(w.newWorker(timing))
		testenv.Eventually(t, "the old action is erased", func() bool { return w.reload(old).ErasedAt != 0 })
		stop()
		testenv.Equal(t, w.events(old, audit.Erased)[0].Actor, audit.System)
		testenv.Equal(t, []models.Instant{w.reload(recent).ErasedAt, w.reload(unknown).ErasedAt}, []models.Instant{0, 0})
		// Verification would notice the clocks that we moved.
		w.set(old, "finished_at", old.FinishedAt)
		w.set(unknown, "finished_at", unknown.FinishedAt)
		testenv.Must(t, w.reconcile())
	})
}

func (w *world) erase(actions ...*models.Action) {
	w.t.Helper()
	for _, a := range actions {
		_, err := w.Erase(w.ctx, w.admin, a.ID)
		testenv.Must(w.t, err)
	}
}

func (w *world) rejectSaying(a *models.Action, comment string) *models.Action {
	w.t.Helper()
	_, err := w.Vote(w.ctx, w.rex, a.ID, api.Ballot{Vote: api.Reject, ReviewDigest: a.ReviewDigest, Comment: comment})
	testenv.Must(w.t, err)
	return w.is(a, api.StatusRejected)
}

func TestErasingARejectionErasesTheRetriesThatQuoteIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		submission, other := refundOf("a", medium), refundOf("b", medium)
		submission.Run, other.Run = "ticket", "ticket"
		retry := func(submission api.Submission) *models.Action {
			return w.is(w.propose(submission), api.StatusDenied, api.CodeAlreadyRejected)
		}
		first, second := w.propose(submission), w.propose(submission)
		w.rejectSaying(first, "marker-first")
		quoting := []*models.Action{retry(submission), retry(submission)}
		w.rejectSaying(second, "marker-second")
		w.rejectSaying(w.propose(other), "marker-other")
		kept := []*models.Action{retry(submission), retry(other)}
		testenv.Contains(t, quoting[0].Detail, "marker-first")

		w.erase(first)
		testenv.Equal(t, w.tablesHolding("marker-first"), nil)
		for _, a := range kept {
			testenv.Equal(t, w.reload(a), a)
		}
		testenv.Must(t, w.reconcile())

		// An erasure that got no further than the rejection itself is finished by erasing it again.
		w.set(kept[0], "code", "")
		w.erase(second)
		w.set(kept[0], "code", api.CodeAlreadyRejected)
		testenv.Equal(t, w.tablesHolding("marker-second"), []string{"actions", "payloads"})
		w.erase(second)
		testenv.Equal(t, w.tablesHolding("marker-second"), nil)
		testenv.Equal(t, w.reload(kept[1]), kept[1])
		testenv.Must(t, w.reconcile())
	})
}

func TestARetryThatRacesAnErasureKeepsNoComment(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for n := range 10 {
			submission := refundOf("a", medium)
			submission.Run = fmt.Sprint("ticket-", n)
			rejected := w.rejectSaying(w.propose(submission), "marker")
			retries := ids(w.submit(w.bot, submission), w.submit(w.bot, submission), w.submit(w.bot, submission))
			testenv.Must(t, errors.Join(together(len(retries)+1, func(i int) error {
				if i < len(retries) {
					return w.worker.Process(w.ctx, retries[i])
				}
				_, err := w.Erase(w.ctx, w.admin, rejected.ID)
				return err
			})...))
		}
		testenv.Equal(t, w.tablesHolding("marker"), nil)
	})
}
