package approvals_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// seating lists each voter with the groups of their seats, or why they do not count.
func (w *world) seating(a *models.Action) string {
	w.t.Helper()
	var lines []string
	for _, vote := range w.card(a, w.auditor).Votes {
		line := strings.TrimSuffix(vote.Voter.Email, "@example.com") + ":" + string(vote.Uncounted)
		for _, seat := range vote.Seats {
			line += seat.Group
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, " ")
}

func (w *world) disable(person auth.Caller) {
	w.t.Helper()
	_, err := w.directory.Disable(w.ctx, auth.Operator(), person.Person.Email)
	testenv.Must(w.t, err)
}

func (w *world) enable(person auth.Caller) {
	w.t.Helper()
	_, err := w.directory.Enable(w.ctx, auth.Operator(), person.Person.Email)
	testenv.Must(w.t, err)
}

func (w *world) regroup(person auth.Caller, groups ...string) {
	w.t.Helper()
	testenv.Must(w.t, w.directory.SetAccess(w.ctx, auth.Operator(), person.Person.Email, person.Person.Roles, groups))
}

// troubledReviews runs a refund for each way in which an approval stops counting, and returns the seating that each should show.
func (w *world) troubledReviews() map[string]*models.Action {
	pay := func(a *models.Action, voters ...auth.Caller) *models.Action {
		return w.is(w.process(w.approve(a, voters...)), api.StatusSucceeded)
	}
	cases := map[string]*models.Action{}
	w.publish(usualRules, editable)

	a := w.approve(w.refund("a", large), w.sam)
	w.disable(w.sam)
	cases["sam:voter_disabled sue:support fay:finance"] = pay(a, w.sue, w.fay)
	w.enable(w.sam)

	a = w.approve(w.refund("b", large), w.sam)
	w.regroup(w.sam, "sales")
	cases["sam:seat_gone fay:finance sue:support"] = pay(a, w.fay, w.sue)
	w.regroup(w.sam, "support")

	a = w.approve(w.refund("c", large), w.sam)
	_, err := w.Withdraw(w.ctx, w.sam, a.ID)
	testenv.Must(w.t, err)
	cases["sam:withdrawn bo:finance sue:support"] = pay(a, w.bo, w.sue)

	a = w.approve(w.refund("a", large+2), w.sam)
	_, err = w.Edit(w.ctx, w.fay, a.ID, api.Edit{ReviewDigest: a.ReviewDigest, Arguments: fmt.Appendf(nil, `{"amount": %v}`, large+1)})
	testenv.Must(w.t, err)
	testenv.Equal(w.t, w.seating(a), "sam:voided")
	cases["sam:voided sam:support fay:finance"] = pay(w.process(a), w.sam, w.fay)

	a = w.approve(w.refund("c", large+2), w.sam)
	testenv.Must(w.t, w.vote(a, w.sam, api.Reject))
	cases["sam:withdrawn sam:"] = a

	// Sue comes back after Sam has stood in for her, and one seat cannot hold both.
	a = w.approve(w.refund("b", large+2), w.sue)
	w.regroup(w.sue, "sales")
	w.approve(a, w.sam)
	w.regroup(w.sue, "support")
	cases["sue:support sam:seat_gone fay:finance"] = pay(a, w.fay)

	// What becomes of the voters afterwards changes nothing.
	w.disable(w.sue)
	w.regroup(w.fay)
	return cases
}

func TestAnActionRecordsWhoseApprovalsCounted(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		cases := w.troubledReviews()
		for want, a := range cases {
			testenv.Equal(t, w.seating(a), want)
		}
		a := cases["sam:voter_disabled sue:support fay:finance"]
		card := w.card(a, w.bo)
		testenv.Equal(t, card.Tally.Rules[len(card.Tally.Rules)-1].Seats[0].Holder, w.sue.Person.ID)
		testenv.Contains(t, card.CannotApprove, "Approval came from sue@example.com and fay@example.com.")

		var logged audit.Details
		testenv.Must(t, json.Unmarshal(w.events(a, audit.Became(api.StatusRunning))[0].Details, &logged))
		testenv.Equal(t, logged.Votes[0].Voter+" "+string(logged.Votes[0].Uncounted), "sam@example.com voter_disabled")
		testenv.Equal(t, len(logged.Votes), 3)
		testenv.Must(t, w.reconcile())
	})
}

func TestAnApprovalFromBeforeItsVoterWasCutOffStaysVoid(t *testing.T) {
	t.Parallel()
	for name, cutOff := range map[string]func(w *world){
		"disabled and enabled": func(w *world) {
			w.disable(w.sam)
			w.enable(w.sam)
		},
		"reset": func(w *world) { testenv.Must(w.t, w.directory.ResetWithoutLink(w.ctx, auth.Operator(), w.sam.Name())) },
		"unlinked": func(w *world) {
			dbtest.Exec(w.t, w.db, "UPDATE people SET issuer = 'i', subject = 's' WHERE id = ?", w.sam.Person.ID)
			testenv.Must(w.t, w.directory.Unlink(w.ctx, auth.Operator(), w.sam.Name()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				approved := w.is(w.approve(w.refund("a", large), w.sam, w.fay), api.StatusApproved)
				pending := w.approve(w.refund("b", large), w.sam)
				cutOff(w)

				// No worker has looked at either since.
				w.is(w.approve(pending, w.fay), api.StatusPending, api.CodeApprovalRequired)
				w.is(w.process(approved), api.StatusPending, api.CodeApprovalRequired)
				testenv.True(t, slices.Contains(w.inbox(w.sam, inbox.TabNeedsMe), approved.ID))
				w.shop.sawNothing()

				for _, a := range []*models.Action{approved, pending} {
					w.is(w.process(w.approve(a, w.sam)), api.StatusSucceeded)
					testenv.Equal(t, w.seating(a), "sam:voter_disabled fay:finance sam:support")
				}
				testenv.Must(t, w.reconcile())
			})
		})
	}
}

func TestStoredVotesAreSeatedFromTheLog(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		cases := w.troubledReviews()
		testenv.Must(t, w.unseatVotes())
		dbtest.Exec(t, w.db, "INSERT INTO unseated_actions SELECT DISTINCT action_id FROM votes")
		testenv.Equal(t, w.seating(cases["sam:withdrawn bo:finance sue:support"]), "sam: bo: sue:")
		// Sealed rows of another time do not pass for the record.
		testenv.Contains(t, fmt.Sprint(w.reconcile()), "counted")

		for _, err := range together(2, func(int) error { return w.SeatStoredVotes(w.ctx) }) {
			testenv.Must(t, err)
		}
		for want, a := range cases {
			testenv.Equal(t, w.seating(a), want)
		}
		testenv.Must(t, w.reconcile())
	})
}

// unseatVotes makes every vote as schema 13 stored it.
func (w *world) unseatVotes() error {
	return w.db.Write(w.ctx, func(tx *models.Tx) error {
		cast, err := models.Rows[models.Vote](tx.DB, "FROM votes")
		for i := range cast {
			cast[i].Seats, cast[i].Uncounted = nil, ""
		}
		var b models.Batch
		w.SaveVotes(&b, cast...)
		return errors.Join(err, tx.Send(&b))
	})
}
