package approvals_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

var largeMemo = strings.Repeat("a long memo ", 10_000)

func (w *world) largeRefund() api.Submission {
	w.shop.change("a", func(o *order) { o.Note = strings.Repeat("a long note ", 10_000) })
	return proposal("refund", fmt.Sprintf(`{"order": "a", "amount": %v, "memo": %q}`, medium, largeMemo))
}

func TestLargeArgumentsAndTargetsAreStoredOnceAndReadWhole(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		a := w.approve(w.propose(w.largeRefund()), w.rex)
		w.shop.next(refuse(500))
		w.is(w.process(a), api.StatusRunning)
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		for _, sent := range w.shop.saw(2, 1) {
			testenv.Contains(t, sent.Body, largeMemo)
		}
		testenv.Equal(t, w.tablesHolding(largeMemo), []string{"actions", "large_values"})
		testenv.Equal(t, w.tablesHolding("a long note"), []string{"large_values"})

		card := w.card(a, w.rex)
		testenv.False(t, card.Tampered)
		testenv.Contains(t, string(card.Revision.Facts.Call.HTTP.Body), largeMemo)
		testenv.Contains(t, string(w.events(a)[0].Payload), largeMemo)
		w.rowsAgreeWithTheLog()

		w.erase(a)
		testenv.Equal(t, w.tablesHolding("a long"), nil)
	})
}

func TestALargeValueCannotBeChangedUnnoticed(t *testing.T) {
	for name, statement := range map[string]string{
		"replaced": `UPDATE large_values SET body = '"other"'`, "deleted": "DELETE FROM large_values",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, dbtest.SQLite(t))
			w.publish(usualRules)
			a := w.propose(w.largeRefund())
			dbtest.Exec(t, w.db, statement)
			testenv.True(t, w.card(a, w.rex).Tampered)
			testenv.Contains(t, fmt.Sprint(w.verifyLog()), "payload")
		})
	}
}

func TestACallIsNotSentAgainWithALargeArgumentThatWasChanged(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, idempotent)
		a := w.approve(w.propose(w.largeRefund()), w.rex)
		w.shop.next(refuse(500))
		a = w.is(w.process(a), api.StatusRunning)
		w.set(a, "arguments", []byte(strings.Replace(string(a.Arguments), "long", "evil", 1)))
		w.is(w.process(w.skipWait(a)), api.StatusUnknown)
		w.shop.saw(1, 0)
	})
}
