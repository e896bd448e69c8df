package approvals_test

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

func TestVoteWrittenIntoTheTableDoesNotCount(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		other, a := w.approve(w.refund("b", large), w.fay), w.approve(w.refund("a", large), w.sam)
		const forge = `INSERT INTO votes (id, action_id, revision, review_digest, person_id, group_names, vote, comment, asked_at, cast_at, withdrawn_at, seal)
			SELECT id || ?, ?, revision, ?, ?, '["finance"]', vote, comment, asked_at, cast_at, withdrawn_at, seal FROM votes WHERE action_id = ? AND person_id = ?`
		dbtest.Exec(t, w.db, forge, "x", a.ID, a.ReviewDigest, w.bo.Person.ID, a.ID, w.sam.Person.ID)
		dbtest.Exec(t, w.db, "UPDATE votes SET action_id = ?, review_digest = ? WHERE action_id = ?", a.ID, a.ReviewDigest, other.ID)
		w.set(a, "status", api.StatusApproved)
		w.set(a, "run_by", a.ReviewBy)

		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).ApprovalsGiven, 1)
		testenv.Equal(t, len(w.card(a, w.fay).Votes), 1)
		w.shop.sawNothing()
	})
}

func TestTermsWrittenIntoTheTableDoNotLowerTheBar(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		a := w.refund("a", large)
		w.set(a, "terms", string(canon.Marshal(w.refund("a", medium).Terms)))
		w.is(w.approve(a, w.sam), api.StatusApproved)
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestRejectedActionMarkedApprovedInTheTableDoesNotRun(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		testenv.Must(t, w.vote(a, w.sam, api.Reject))
		w.set(a, "status", api.StatusApproved)
		w.set(a, "run_by", a.ReviewBy)
		testenv.Equal(t, w.process(a).Status, api.StatusPending)
		w.shop.sawNothing()
	})
}

func TestPolicyWrittenIntoTheTablesStopsEverythingUntilItIsPublishedAgain(t *testing.T) {
	t.Parallel()
	for name, forge := range map[string]func(w *world, lax *policy.Policy){
		"text": func(w *world, lax *policy.Policy) {
			dbtest.Exec(w.t, w.db, "UPDATE policies SET source = ?", lax.Source)
		},
		"publication": func(w *world, lax *policy.Policy) {
			dbtest.Exec(w.t, w.db, "INSERT INTO policies VALUES (?, ?)", lax.Version, lax.Source)
			dbtest.Exec(w.t, w.db, "INSERT INTO publications SELECT number + 1, ?, published_at, seal FROM publications", lax.Version)
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				forge(w, w.load(`
  - {name: anything, tools: [refund], decision: allow}`))
				w.restart()
				a := w.submit(w.bot, refundOf("a", large))
				testenv.ErrorIs(t, w.worker.Process(w.ctx, a.ID), store.ErrPolicyTampered)
				w.is(a, api.StatusSubmitted)
				stop := w.run(w.worker)
				testenv.Eventually(t, "the worker still counts as running", func() bool { return len(w.workerRows()) == 1 })
				stop()

				w.publish(usualRules)
				w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
				w.shop.sawNothing()
			})
		})
	}
}

func TestStoredCallWrittenIntoTheTableIsNotSent(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		w.shop.next(refuse(http.StatusBadGateway))
		genuine := w.is(w.refund("a", small), api.StatusRunning)

		copied := w.refund("b", large)
		w.set(copied, "status", api.StatusRunning)
		w.set(copied, "stored_call", genuine.StoredCall)
		w.set(copied, "call_seal", genuine.CallSeal)
		w.set(copied, "started_at", genuine.StartedAt)
		w.is(w.process(copied), api.StatusUnknown)

		w.set(genuine, "stored_call", bytes.Replace(genuine.StoredCall, []byte(`"amount":10`), []byte(`"amount":4000`), 1))
		testenv.Contains(t, w.is(w.process(w.skipWait(genuine)), api.StatusUnknown).Detail, "not written by Twokey")
		w.shop.saw(1, 0)
	})
}

func TestCardThatWasTamperedWithCannotBeApproved(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		dbtest.Exec(t, w.db, "UPDATE revisions SET facts = replace(facts, 'Refund order a', 'Say hello')")
		card := w.card(a, w.rex)
		testenv.True(t, card.Tampered)
		testenv.Contains(t, card.CannotApprove, "tampered")

		_, err := w.Vote(w.ctx, w.rex, a.ID, api.Ballot{Vote: api.Approve, ReviewDigest: card.ReviewDigest})
		w.refused(err, api.ProblemDigestMismatch)
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestForgedTargetDocumentTurnsTheCardOff(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		testenv.False(t, w.card(a, w.rex).Tampered)
		dbtest.Exec(t, w.db, `UPDATE revisions SET facts = replace(facts, '"total":', '"paid":')`)
		testenv.Contains(t, w.card(a, w.rex).CannotApprove, "tampered")
	})
}
