package approvals_test

import (
	"cmp"
	"fmt"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (w *world) evidence(a *models.Action, viewer auth.Caller) *verify.Evidence {
	w.t.Helper()
	e, err := w.Evidence(w.ctx, viewer, a.ID)
	testenv.Must(w.t, err)
	return e
}

// outline puts each revision's verdict, votes and revalidations on a line.
func outline(e *verify.Evidence) (lines []string) {
	for _, r := range e.Revisions {
		line := fmt.Sprint(r.Verdict.Details.Code, r.Verdict.Details.Rules)
		for _, vote := range r.Votes {
			line += fmt.Sprintf(" %s%v%q uncounted=%s withdrawn=%t", vote.Voter.Email, vote.Groups, vote.Comment, vote.Uncounted, vote.Withdrawal != nil)
		}
		for _, check := range r.Revalidations {
			line += " " + check.Type
		}
		lines = append(lines, line)
	}
	return lines
}

func TestEvidenceShowsWhatEachVoterSaw(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", large)
		w.approveSaying(a, w.sam, "Fine")
		w.approve(a, w.fay)
		w.shop.changeCard("a")
		w.is(w.process(w.approve(w.process(a), w.sue, w.fay)), api.StatusSucceeded)
		dbtest.Exec(t, w.db, "UPDATE people SET group_names = '[\"legal\"]' WHERE id = ?", w.sam.Person.ID)
		testenv.Must(t, w.log.Seal(w.ctx))

		e := w.evidence(a, w.auditor)
		testenv.Equal(t, e.Fault, "")
		testenv.Equal(t, outline(e), []string{
			`approval_required[large] sam@example.com[support]"Fine" uncounted=voided withdrawn=false fay@example.com[finance]"" uncounted=voided withdrawn=false action.pending`,
			`target_changed[large] sue@example.com[support]"" uncounted= withdrawn=false fay@example.com[finance]"" uncounted= withdrawn=false action.running`,
		})
		for i, card := range []string{`"card_1"`, `"card_11"`} {
			testenv.Contains(t, string(e.Revisions[i].Shown.Facts.Targets[0].Document), card)
		}
		events := w.events(a)
		testenv.Equal(t, len(e.Events), len(events))
		testenv.Equal(t, *e.Revisions[0].Votes[0].Casting.Position, *events[2].Position)
		_, err := w.Evidence(w.ctx, w.rex, a.ID)
		w.refused(err, api.ProblemNotFound)

		dbtest.Exec(t, w.db, "UPDATE revisions SET facts = (SELECT facts FROM revisions WHERE number = 2) WHERE number = 1")
		testenv.Equal(t, w.evidence(a, w.auditor).Fault, "revision 1 is not what was sent to review")
	})
}

func TestEvidenceOfEditsAndWithdrawalsMasksEveryRevisionsValues(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, edit{"    irreversible: true", "    irreversible: true\n    editable: [iban]\n    sensitive: [iban]"},
			edit{"amount: {type: number}", "amount: {type: number}, iban: {type: string}"})
		a := w.propose(proposal("refund", `{"order": "a", "amount": 500, "iban": "secret-1"}`))
		w.approveSaying(a, w.rex, "Not secret-2")
		standing := w.card(a, w.rex).Votes[0]
		testenv.Must(t, w.withdraw(a, w.rex))
		a = w.edited(w.edited(a, w.sam, `{"iban": "secret-2"}`), w.sam, `{"iban": "secret-3"}`)
		w.shop.next(performAndAnswer(http.StatusOK, `{"id": "ref-7", "was": ["secret-1", "secret-2", "secret-3"]}`))
		w.is(w.process(w.approve(a, w.fay)), api.StatusSucceeded)

		e := w.evidence(a, w.auditor)
		testenv.Equal(t, outline(e), []string{
			`approval_required[] rex@example.com[]"Not ••••" uncounted=withdrawn withdrawn=true action.pending`,
			"edited[]",
			`edited[] fay@example.com[finance]"" uncounted= withdrawn=false action.running`,
		})
		testenv.Equal(t, []string{e.Fault, e.Action.Reference, e.Revisions[1].Edit.Actor}, []string{"", "ref-7", "person:sam@example.com"})
		everything := fmt.Sprintf("%s%s%s%s", canon.Marshal(e), e.Action.Arguments, e.Action.OriginalArguments, e.Action.Output)
		for _, r := range e.Revisions {
			everything += string(r.Shown.Arguments)
		}
		testenv.Lacks(t, everything, "secret-")
		testenv.Must(t, w.reconcile())

		// The row as it was before the withdrawal has a valid seal. Only the log knows better.
		dbtest.Exec(t, w.db, "UPDATE votes SET withdrawn_at = 0, seal = ? WHERE id = ?", standing.Seal, standing.ID)
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "was withdrawn")
	})
}

func TestEvidenceShowsOnlyWhatTheLogVouchesFor(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		asked := refundOf("a", large)
		asked.Reason = "The lamp was broken"
		a := w.is(w.process(w.approve(w.propose(asked), w.sam, w.fay)), api.StatusSucceeded)
		before := w.evidence(a, w.auditor)
		testenv.Equal(t, []string{before.Fault, before.Action.Owner, before.Action.Summary, before.Action.Reason, before.Action.IdempotencyKey()},
			[]string{"", "olga@example.com", "Refund order a", "The lamp was broken", a.IdempotencyKey()})
		testenv.Equal(t, before.Action.CreatedAt, a.CreatedAt)
		testenv.Equal(t, before.Action.Terms.Reasons, a.Terms.Reasons)

		for _, change := range []string{
			"created_at = 1", "owner = 'eve@example.com'", "summary = 'Look at order a'", "attempts = 7", "reason = 'Forged'",
			"tainted_by = 'act_x'", "grant_id = 'grant_x'", "detail = 'Forged'", "late_answer = 'Forged'", "call_key = 'forged'",
			"source = 'forged'", "reference = 'forged'", "arguments = output", "output = arguments",
			"terms = replace(terms, 'Large refunds', 'Forged')", "amount_minor = 1", "tool = 'forged'", "finished_at = 1",
		} {
			dbtest.Exec(t, w.db, "UPDATE actions SET "+change)
			shown := w.evidence(a, w.auditor).Action
			// What can no longer be checked is left out.
			shown.Reference = cmp.Or(shown.Reference, before.Action.Reference)
			if shown.Arguments == nil {
				shown.Arguments = before.Action.Arguments
			}
			testenv.Equal(t, shown, before.Action)
		}
	})
}
