package approvals_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// breakAudit makes every insert of an event fail, until mend is called.
func (w *world) breakAudit() (mend func()) {
	dbtest.Exec(w.t, w.db, "ALTER TABLE events RENAME TO events_away")
	return func() { dbtest.Exec(w.t, w.db, "ALTER TABLE events_away RENAME TO events") }
}

func TestChangeFailsIfItsEventCannotBeWritten(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		unknown := w.unknown("c")
		submitted, pending, approved := w.submit(w.bot, refundOf("a", small)), w.refund("a", medium), w.approved("b")
		mend := w.breakAudit()
		_, _, submitErr := w.Submit(w.ctx, w.bot, refundOf("a", small), "")
		publishErr := w.db.Write(w.ctx, func(tx *models.Tx) error {
			tx.Lock(store.PolicyLock)
			_, err := w.PublishIn(tx, w.load(denyRefunds), admin.Publisher{Actor: audit.Operator})
			return err
		})
		for _, err := range []error{
			submitErr, publishErr, w.worker.Process(w.ctx, submitted.ID), w.worker.Process(w.ctx, approved.ID),
			w.vote(pending, w.rex, api.Approve), w.cancel(pending, w.bot), w.resolve(unknown, w.admin, api.StatusFailed),
		} {
			testenv.Contains(t, fmt.Sprint(err), "append audit event")
		}
		mend()

		testenv.Equal(t, w.listed(w.admin), ids(approved, pending, submitted, unknown))
		w.is(unknown, api.StatusUnknown)
		w.is(submitted, api.StatusSubmitted)
		testenv.Equal(t, len(w.card(w.is(pending, api.StatusPending, api.CodeApprovalRequired), w.rex).Votes), 0)
		w.shop.saw(1, 1)
		w.is(w.process(w.is(approved, api.StatusApproved)), api.StatusSucceeded)
	})
}

// signal is a log that reports its first line.
type signal chan string

func (s signal) Write(line []byte) (int, error) {
	select {
	case s <- string(line):
	default:
	}
	return len(line), nil
}

func TestDatabaseTroubleOnlyDelaysTheResult(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		logged := make(signal, 1)
		w.worker = w.workerWith(w.newExecutor(), frozen(), slog.New(slog.NewTextHandler(logged, nil)))
		a, g := w.approved("a"), w.shop.holdCall(behave)
		wait := w.background(func() error { return w.worker.Process(w.ctx, a.ID) })
		g.awaitArrival()
		mend := w.breakAudit()
		g.open()
		testenv.Eventually(t, "the worker complains", func() bool { return len(logged) > 0 })
		mend()

		testenv.Must(t, wait())
		testenv.Contains(t, <-logged, "cannot record a result yet")
		testenv.Equal(t, w.history(a), "submitted pending vote.cast approved running succeeded")
		w.shop.saw(1, 1)
	})
}

func TestEventsKeepUsersTextInPayloadsAndSecretsNowhere(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		submission := proposal("refund", `{"order": "a", "amount": 500, "memo": "private-argument"}`)
		submission.Reason = "private-reason"
		a := w.propose(submission)
		_, err := w.Vote(w.ctx, w.rex, a.ID, api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest, Comment: "private-comment"})
		testenv.Must(t, err)
		w.shop.next(performAndAnswer(http.StatusOK, "private-answer "+shopToken))
		a = w.is(w.process(a), api.StatusSucceeded)

		var details, payloads []byte
		for _, event := range w.events(a) {
			details, payloads = append(details, event.Details...), append(payloads, event.Payload...)
		}
		testenv.Contains(t, string(details), `"memo"`, `"minor":50000`)
		testenv.Lacks(t, string(details), "private", "card_1", "Refund order")
		testenv.Contains(t, string(payloads), "private-argument", "private-reason", "private-comment", "private-answer", "card_1")
		testenv.Lacks(t, string(slices.Concat(details, payloads, a.StoredCall, a.Output)), shopToken)
	})
}

func TestOnlyAuditorsPageThroughTheLog(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", small)
		for _, caller := range []auth.Caller{w.admin, w.olga, w.bot} {
			_, err := w.Events(w.ctx, caller, a.ID, "", 10)
			w.refused(err, api.ProblemForbidden)
		}
		first, err := w.Events(w.ctx, w.auditor, a.ID, "", 3)
		testenv.Must(t, err)
		last, err := w.Events(w.ctx, w.auditor, a.ID, *first.NextCursor, 3)
		testenv.Must(t, err)
		testenv.Equal(t, append(first.Items, last.Items...), w.events(a))
		testenv.Equal(t, last.NextCursor, nil)

		_, err = w.Events(w.ctx, w.auditor, "", "x", 3)
		w.refused(err, api.ProblemInvalidParameter, "cursor")
		_, err = w.Events(w.ctx, w.auditor, "", "", 0)
		w.refused(err, api.ProblemInvalidParameter, "limit")
	})
}

func TestLogOfConcurrentDecisionsVerifiesUntilARowIsChanged(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w := newWorld(t, db)
		w.publish(usualRules)
		actions := make([]*models.Action, 12)
		for i := range actions {
			actions[i] = w.refund([]string{"a", "b", "c"}[i%3], medium)
		}
		stop, stopOther := w.run(w.worker), w.run(w.newWorker(frozen()))
		testenv.Must(t, errors.Join(together(len(actions), func(i int) error { return w.vote(actions[i], w.rex, api.Approve) })...))
		for _, a := range actions {
			w.await(a, api.StatusSucceeded)
		}
		stop()
		stopOther()
		w.shop.saw(len(actions), len(actions))
		w.restart()
		testenv.Must(t, w.verifyLog())

		vote := w.events(actions[5], audit.VoteCast)[0]
		dbtest.DropAuditTriggers(t, db)
		dbtest.Exec(t, db, "UPDATE events SET body = ? WHERE id = ?", []byte(`{}`), vote.ID)
		broken, ok := errors.AsType[*audit.BrokenError](w.verifyLog())
		testenv.True(t, ok)
		testenv.Equal(t, broken.EventID, vote.ID)
	})
}
