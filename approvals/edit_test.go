package approvals_test

import (
	"fmt"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

var (
	editable    = edit{"    irreversible: true", "    irreversible: true\n    editable: [amount, order]"}
	editorAlone = edit{"    editable:", "    editor_may_approve_alone: true\n    editable:"}
)

func (w *world) tryEdit(a *models.Action, editor auth.Caller, arguments string) error {
	_, err := w.Edit(w.ctx, editor, a.ID, api.Edit{Arguments: jsontext.Value(arguments), ReviewDigest: a.ReviewDigest, Comment: "Only the lamp"})
	return err
}

// edited returns the action once a worker has assessed the edit.
func (w *world) edited(a *models.Action, editor auth.Caller, arguments string) *models.Action {
	w.t.Helper()
	testenv.Must(w.t, w.tryEdit(a, editor, arguments))
	return w.process(a)
}

func TestAnApprovedAmountEditedUpwardsMeetsThePolicyAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		before := w.approved("a")
		a := w.is(w.edited(before, w.sam, `{"amount": 1250.5}`), api.StatusPending, api.CodeEdited)
		testenv.Equal(t, []int{a.Revision, a.ApprovalsGiven, a.ApprovalsNeeded}, []int{2, 0, 2})
		w.refused(w.vote(before, w.fay, api.Approve), api.ProblemDigestMismatch)
		w.shop.sawNothing()

		w.is(w.process(w.approve(a, w.sam, w.fay)), api.StatusSucceeded)
		call := w.shop.saw(1, 1)[0]
		testenv.Equal(t, []string{call.Body, call.Key}, []string{`{"amount":1250.5,"order":"a"}`, a.ID + "-2"})
	})
}

func TestAnEditorNeedsASecondPersonEvenBelowTheLimit(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		a := w.is(w.edited(w.refund("a", medium), w.sam, `{"amount": 10}`), api.StatusPending, api.CodeEdited)
		a = w.is(w.process(w.approve(a, w.sam)), api.StatusPending, api.CodeEdited)
		testenv.Contains(t, describe.Message(a), "Waiting for 1 more approval, from any reviewer.")
		testenv.Contains(t, w.card(a, w.sam).CannotApprove, "You edited this")
		counts, err := w.Counts(w.ctx, w.rex)
		testenv.Must(t, err)
		testenv.Equal(t, counts.NeedsMe, 1)

		// Striking the editor off the list behind Twokey's back voids their vote.
		forged := w.is(w.approve(w.edited(w.refund("b", medium), w.sam, `{"amount": 10}`), w.sam), api.StatusPending, api.CodeEdited)
		w.set(forged, "editors", "[]")
		w.set(forged, "status", api.StatusApproved)
		w.set(forged, "run_by", forged.ReviewBy)
		testenv.Equal(t, w.process(forged).Status, api.StatusPending)
		testenv.Must(t, w.cancel(forged, w.bot))
		w.shop.sawNothing()

		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
	})
}

func TestTheAgentLearnsWhatRanAndItsRepeatIsMarked(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable, editorAlone)
		first := w.is(w.process(w.approve(w.edited(w.refund("a", medium), w.sam, `{"amount": 300}`), w.sam)), api.StatusSucceeded)
		result := describe.Describe(first, "")
		testenv.Contains(t, result.Message, "edited by sam@example.com: amount is 300, not 500.")
		testenv.Equal(t, []string{string(result.Arguments), string(result.OriginalArguments)},
			[]string{`{"amount":300,"order":"a"}`, `{"amount":500,"order":"a"}`})
		testenv.Equal(t, w.card(first, w.sam).Edits[1].Comment, "Only the lamp")

		for _, amount := range []float64{medium, 300} {
			shown := w.card(w.refund("a", amount), w.rex).Duplicates.Actions
			testenv.Equal(t, ids(shown...), ids(first))
			testenv.Equal(t, shown[0].AmountMinor, 30000)
		}
	})
}

func TestABadEditLeavesTheActionAsItWas(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam)
		w.refused(w.tryEdit(a, w.fay, `{"amount": 1}`), api.ProblemNotEditable, "no argument")
		w.publish(usualRules+"\n  - {name: cap, tools: [refund], when: amount == 1111, decision: deny, message: Not that.}", editable)
		for arguments, want := range map[string][2]string{
			`{"note": "x"}`:      {"not_editable", `"note"`},
			`{"amount": 1250.5}`: {"invalid_request", "changes nothing"},
			`{"amount": "10"}`:   {"invalid_arguments", "“amount” must be a number."},
			`{"amount": 10.001}`: {"invalid_arguments", "finer"},
			`{"amount": 1e9}`:    {"invalid_arguments", "more than is left"},
			`{"amount": 1111}`:   {"invalid_arguments", "Not that."},
			`[]`:                 {"invalid_arguments", "object"},
		} {
			w.refused(w.tryEdit(a, w.fay, arguments), api.ProblemCode(want[0]), want[1])
		}
		for caller, want := range map[*auth.Caller]api.ProblemCode{
			&w.bot: api.ProblemForbidden, &w.olga: api.ProblemSelfApproval, &w.admin: api.ProblemNotEligible, &w.rex: api.ProblemNotFound,
		} {
			w.refused(w.tryEdit(a, *caller, `{"amount": 1}`), want)
		}
		w.refused(w.tryEdit(&models.Action{ID: a.ID, ReviewDigest: "sha256:old"}, w.fay, `{"amount": 1}`), api.ProblemDigestMismatch)
		after := w.reload(a)
		testenv.Equal(t, []string{after.ReviewDigest, string(after.Arguments)}, []string{a.ReviewDigest, string(a.Arguments)})
		testenv.Equal(t, after.ApprovalsGiven, 1)

		// Another target cannot be previewed, so the worker decides.
		denied := w.is(w.tryAgain(w.edited(a, w.fay, `{"order": "nowhere"}`)), api.StatusDenied, api.CodeTargetNotFound)
		testenv.Equal(t, denied.Summary+denied.Currency, "")
		testenv.Must(t, w.reconcile())
		w.shop.sawNothing()
	})
}

func TestAnEditDuringRevalidationStopsTheCall(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		a := w.approved("a")
		finish := w.processUntil(w.shop.holdRead(), a)
		testenv.Must(t, w.tryEdit(a, w.sam, `{"amount": 400}`))
		w.is(w.process(finish()), api.StatusPending, api.CodeEdited)
		w.shop.sawNothing()
	})
}

func TestAnEditCannotEndAnActionThatWouldHaveWaited(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules+"\n  - {name: cap, tools: [refund], over: {window: 1h, amount: 1000}, decision: deny, message: Over the cap.}", editable)
		w.refund("b", 400)
		a := w.refund("a", medium)
		w.refused(w.tryEdit(a, w.sam, `{"amount": 601}`), api.ProblemInvalidArguments, "Over the cap.")
		testenv.Must(t, w.Pause(w.ctx, w.admin, models.PauseEverything, "", "Incident"))
		w.refused(w.tryEdit(a, w.sam, `{"amount": 600}`), api.ProblemNotEditable, "pause", "Incident")
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
	})
}

func TestAValueStaysMaskedAfterItIsEditedAway(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable, edit{"    editable:", "    sensitive: [amount]\n    editable:"})
		a := w.edited(w.edited(w.refund("a", medium), w.sam, `{"amount": 437}`), w.sam, `{"amount": 400}`)
		w.approveSaying(a, w.rex, "437 was too much")
		testenv.Equal(t, string(w.events(a, audit.VoteCast)[0].Payload), `{"text":"•••• was too much"}`)
		testenv.Must(t, w.reconcile())
	})
}

func TestAnEditorCannotApproveAloneFromASecondAccount(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		dbtest.Exec(t, w.db, `UPDATE people SET aliases = '["sam@example.com"]' WHERE email = 'rex@example.com'`)
		for _, accounts := range [][2]auth.Caller{{w.sam, w.rex}, {w.rex, w.sam}} {
			a := w.approve(w.edited(w.refund("a", medium), accounts[0], `{"amount": 900}`), accounts[1])
			w.is(w.process(a), api.StatusPending, api.CodeEdited)
			w.refused(w.vote(a, accounts[0], api.Approve), api.ProblemNoOpenSeat)
			w.is(w.approve(a, w.fay), api.StatusApproved)
		}
		w.shop.sawNothing()
	})
}

func TestTheCardKeepsWhatTheAgentAskedAndEveryEdit(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, editable)
		a := w.refund("a", 120)
		for _, amount := range []string{"1900", "1850"} {
			testenv.Must(t, w.tryEdit(a, w.sam, `{"amount": `+amount+`}`))
			a = w.process(a)
		}
		var lines []string
		card := w.card(a, w.fay)
		for _, proposed := range card.Edits {
			lines = append(lines, fmt.Sprint(proposed.By, " ", proposed.Amount.Minor, " ", proposed.Arguments))
		}
		testenv.Equal(t, lines, []string{
			`bot 12000 {"amount":120,"order":"a"}`,
			`sam@example.com 190000 {"amount":1900,"order":"a"}`,
			`sam@example.com 185000 {"amount":1850,"order":"a"}`,
		})
		testenv.Equal(t, card.Tampered, false)

		w.set(a, "original_arguments", []byte(`{"amount":2000,"order":"a"}`))
		testenv.Contains(t, w.card(a, w.fay).CannotApprove, "tampered")
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "the arguments that it had before an edit")
	})
}

func TestCorrectingASensitiveArgumentLeavesTheLogVerifiable(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, edit{"    irreversible: true", "    irreversible: true\n    editable: [iban]\n    sensitive: [iban]"},
			edit{"{order: {type: string},", "{iban: {type: string}, order: {type: string},"})
		asked := proposal("refund", `{"order": "a", "amount": 500, "iban": "DE8937040044053201300"}`)
		asked.Reason = "Pay it to DE89370400440532013000, please"
		a := w.propose(asked)
		testenv.Must(t, w.tryEdit(a, w.sam, `{"iban": "DE89370400440532013000"}`))
		w.is(w.process(a), api.StatusPending, api.CodeEdited)
		testenv.Must(t, w.reconcile())
	})
}
