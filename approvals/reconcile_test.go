package approvals_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (w *world) reconcile() error {
	_, err := w.Verify(w.ctx, w.auditor, nil, nil)
	return err
}

func (w *world) approveSaying(a *models.Action, voter auth.Caller, comment string) {
	w.t.Helper()
	_, err := w.Vote(w.ctx, voter, a.ID, api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest, Comment: comment})
	testenv.Must(w.t, err)
}

// Each case tampers with a paid refund, and is then undone.
func TestVerifyFindsRowsThatDisagreeWithTheLog(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a, resolved := w.refund("a", medium), w.unknown("b")
		w.approveSaying(a, w.sam, "Checked")
		w.is(w.process(a), api.StatusSucceeded)
		testenv.Must(t, w.resolve(resolved, w.admin, api.StatusSucceeded))
		_, err := w.Verify(w.ctx, w.admin, nil, nil)
		w.refused(err, api.ProblemForbidden)
		// Tables without constraints, as their owner could leave them.
		tables := []string{"actions", "votes", "revisions", "payloads"}
		for _, table := range tables {
			dbtest.Exec(t, w.db, fmt.Sprintf("CREATE TABLE kept_%s AS SELECT * FROM %[1]s", table))
			dbtest.Exec(t, w.db, fmt.Sprintf("ALTER TABLE %s RENAME TO strict_%[1]s", table))
			dbtest.Exec(t, w.db, fmt.Sprintf("CREATE TABLE %s AS SELECT * FROM kept_%[1]s", table))
		}
		const other = "(SELECT %s FROM kept_actions WHERE id = RESOLVED)"
		for _, c := range []struct{ statements, cause string }{
			{"UPDATE votes SET vote = 'reject'", "was changed"},
			{"UPDATE votes SET group_names = '[\"finance\"]'", "was changed"},
			{"UPDATE votes SET person_id = '" + w.fay.Person.ID + "'", "was changed"},
			{"UPDATE votes SET cast_at = 1", "was changed"},
			{"UPDATE votes SET withdrawn_at = 1", "was withdrawn"},
			{"UPDATE votes SET comment = 'Not checked'", "the comment of the vote"},
			{"DELETE FROM votes", "was deleted"},
			{"INSERT INTO votes SELECT * FROM kept_votes", "no event records the vote"},
			{"UPDATE votes SET id = 'vote_x'; INSERT INTO votes SELECT * FROM kept_votes", `no event records the vote "vote_x"`},
			{"UPDATE votes SET action_id = 'act_x'; INSERT INTO votes SELECT * FROM kept_votes", "it does not exist"},
			{"UPDATE actions SET status = 'failed' WHERE id = PAID", `its status is "failed", and the log says "succeeded"`},
			{"UPDATE actions SET code = 'resolved' WHERE id = PAID", "its code is"},
			{"UPDATE votes SET uncounted = 'seat_gone'", "was changed"},
			{"UPDATE actions SET created_at = 1 WHERE id = PAID", "the time at which it was submitted"},
			{"UPDATE actions SET decided_at = 1 WHERE id = PAID", "the time at which reviewers decided"},
			{"UPDATE actions SET owner = '' WHERE id = PAID", "profile or owner"},
			{"UPDATE actions SET summary = 'Look at order a' WHERE id = PAID", "its summary was changed"},
			{"UPDATE actions SET reason = 'Forged' WHERE id = PAID", "reason was changed"},
			{"UPDATE actions SET attempts = 7 WHERE id = PAID", "it has 7 attempts, and the log has 1"},
			{"UPDATE actions SET revision = 2 WHERE id = PAID", "its revision is 2, and the log says 1"},
			{"UPDATE actions SET amount_minor = 5 WHERE id = PAID", "the log says 50000"},
			{"UPDATE actions SET currency = 'JPY' WHERE id = PAID", "its amount is"},
			{"UPDATE actions SET agent = 'other-bot' WHERE id = PAID", "its tool or agent"},
			{"UPDATE actions SET arguments = " + fmt.Sprintf(other, "arguments"), "its arguments"},
			{"UPDATE actions SET arguments = " + fmt.Sprintf(other, "arguments") + ", action_digest = " + fmt.Sprintf(other, "action_digest"), "its action digest"},
			{"UPDATE actions SET output = arguments WHERE id = PAID", "its output was changed"},
			{"UPDATE actions SET detail = 'I guessed' WHERE id = RESOLVED", "its comment was changed"},
			{"UPDATE actions SET erased_at = 1 WHERE id = PAID", "whether it was erased"},
			{"UPDATE actions SET editors = '[\"sam@example.com\"]' WHERE id = PAID", "its list of editors"},
			{"UPDATE revisions SET facts = replace(facts, 'Refund order', 'Look at order')", "revision 1 is not what was sent to review"},
			{"UPDATE revisions SET facts = replace(facts, '\"total\":', '\"paid\":')", "revision 1 was changed"},
			{"UPDATE revisions SET facts = replace(facts, 'Refund order', 'Look at order') WHERE action_id = RESOLVED", "revision 1 was changed"},
			{"DELETE FROM revisions WHERE action_id = RESOLVED", "revision 1 was deleted"},
			{"UPDATE actions SET decided_by = 'fay@example.com' WHERE id = RESOLVED", `the log says "admin@example.com"`},
			{"UPDATE actions SET finished_at = 1 WHERE id = PAID", "the time at which it ended"},
			{"UPDATE actions SET policy_version = 'other' WHERE id = PAID", "its policy version"},
			{"DELETE FROM revisions", "revision 1 was deleted"},
			{"UPDATE actions SET reference = 'other' WHERE id = PAID", "its reference is not"},
			{"DELETE FROM payloads", "the action was never erased"},
			{"DELETE FROM actions WHERE id = PAID", "its row was deleted"},
			{"UPDATE actions SET id = 'act_x' WHERE id = PAID; INSERT INTO actions SELECT * FROM kept_actions WHERE id = PAID", "no event records it"},
		} {
			testenv.Must(t, w.reconcile())
			statements := strings.NewReplacer("PAID", "'"+a.ID+"'", "RESOLVED", "'"+resolved.ID+"'").Replace(c.statements)
			for statement := range strings.SplitSeq(statements, "; ") {
				dbtest.Exec(t, w.db, statement)
			}
			err := w.reconcile()
			if mismatch, ok := errors.AsType[*verify.MismatchError](err); !ok || !strings.Contains(mismatch.Cause, c.cause) {
				t.Errorf("after %s: got %v, want a mismatch with %q", c.statements, err, c.cause)
			}
			for _, table := range tables {
				dbtest.Exec(t, w.db, "DELETE FROM "+table)
				dbtest.Exec(t, w.db, fmt.Sprintf("INSERT INTO %s SELECT * FROM kept_%[1]s", table))
			}
		}
	})
}

func TestUntouchedBusyDeploymentAlwaysVerifies(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.unknown("c")
		w.shop.next(performAndAnswer(http.StatusOK, "not JSON \xff\xfe"), performAndAnswer(http.StatusOK, `{"z": 1.50, "id": 12345678901234567890}`),
			refuse(http.StatusBadRequest))
		w.refund("a", small)
		w.refund("a", small)
		w.is(w.refund("a", small), api.StatusFailed, api.CodeToolError)
		changed := w.approved("a")
		w.shop.changeCard("a")
		w.is(w.process(changed), api.StatusPending, api.CodeTargetChanged)
		testenv.Must(t, w.vote(w.refund("a", medium), w.rex, api.Reject))
		w.refund("missing", small)
		w.publish(usualRules + askTwo)
		w.process(changed)
		w.publish(usualRules)
		var pending []*models.Action
		for i := range 6 {
			pending = append(pending, w.refund([]string{"a", "b"}[i%2], medium))
		}

		stop := w.run(w.worker)
		voted := w.background(func() error {
			return errors.Join(together(len(pending), func(i int) error { return w.vote(pending[i], w.rex, api.Approve) })...)
		})
		for _, a := range pending {
			testenv.Eventually(t, "the refund is paid", func() bool {
				testenv.Must(t, w.reconcile())
				return w.reload(a).Status == api.StatusSucceeded
			})
		}
		testenv.Must(t, voted())
		stop()
		testenv.Must(t, w.reconcile())
	})
}
