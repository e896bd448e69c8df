package audit_test

import (
	"errors"
	"testing"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestRolledBackChangeLeavesNoEvent(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		failure := errors.New("the change failed")
		err := f.db.Write(t.Context(), func(tx *models.Tx) error {
			testenv.Must(t, f.Append(tx, entry(0)))
			return failure
		})
		testenv.ErrorIs(t, err, failure)
		testenv.Equal(t, rows[models.Payload](f, "event_id"), nil)
		f.verifies(0, 0)

		f.grow(1)
		f.verifies(1, 0)
	})
}

func TestAppendFailsWholeIfItsPayloadCannotBeStored(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		dbtest.Exec(t, f.db, "DROP TABLE payloads")
		testenv.True(t, f.write(1) != nil)
		testenv.Equal(t, rows[models.Event](f, "id"), nil)
	})
}

func TestEventsAreListedByActionAndPage(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(6)
		testenv.Equal(t, f.events(audit.Query{ActionID: "act_0", Limit: 2}),
			[]string{`1 vote.cast {"revision":1}|`, `3 vote.cast {"revision":3}|`})
		testenv.Equal(t, f.events(audit.Query{AfterID: 5, Limit: 9, Payloads: true}),
			[]string{`6 vote.cast {"revision":6}|{"text":"private comment 5"}`})
		testenv.Equal(t, f.events(audit.Query{AfterID: 6, Limit: 9, Payloads: true}), nil)
		last, err := f.LastID(t.Context())
		testenv.Must(t, err)
		testenv.Equal(t, last, 6)
	})
}

func TestChangedEventIsNotListedAsHistory(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(2)
		f.tamper("UPDATE events SET body = (SELECT body FROM events WHERE id = 2) WHERE id = 1")
		testenv.Equal(t, f.events(audit.Query{Limit: 1, Payloads: true}), []string{"1 tampered {}|"})
	})
}

func TestErasedPayloadLeavesNothingAndStillVerifies(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(2)
		dbtest.Exec(t, f.db, "DELETE FROM payloads WHERE event_id = 1")
		f.verifies(2, 0)
		testenv.Equal(t, f.events(audit.Query{Limit: 1, Payloads: true}), []string{`1 vote.cast {"revision":1}|`})
		testenv.Lacks(t, string(rows[models.Event](f, "id")[0].Body), "private")
	})
}

func TestNULAndBadUTF8AreRecorded(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		odd := audit.Entry{Type: audit.VoteRefused, Details: audit.Details{Tool: "a\x00\xff"}, Payload: &audit.Payload{Text: "b\x00\xff"}}
		testenv.Must(t, f.db.Write(t.Context(), func(tx *models.Tx) error { return f.Append(tx, odd) }))
		f.grow(0)
		f.verifies(1, 0)
		testenv.Equal(t, f.events(audit.Query{Limit: 1, Payloads: true}),
			[]string{"1 vote.refused {\"tool\":\"a\\u0000\uFFFD\"}|{\"text\":\"b\\u0000\uFFFD\"}"})
	})
}
