package audit_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// fixture is a log on a private database. Its event ids start at 1, and its positions at 0.
type fixture struct {
	*audit.Log
	t  *testing.T
	db *models.DB
}

func each(t *testing.T, test func(t *testing.T, f fixture)) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) { test(t, open(t, db, testenv.Secret)) })
}

func open(t *testing.T, db *models.DB, secret string) fixture {
	keys, err := keyring.New(secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	return fixture{Log: log, t: t, db: db}
}

func entry(n int) audit.Entry {
	return audit.Entry{
		Type: audit.VoteCast, Actor: "person:ana@example.com", ActionID: fmt.Sprintf("act_%d", n%2),
		Details: audit.Details{Revision: n + 1}, Payload: &audit.Payload{Text: fmt.Sprintf("private comment %d", n)},
	}
}

// write appends events in one transaction.
func (f fixture) write(count int) error {
	return f.db.Write(f.t.Context(), func(tx *models.Tx) error {
		for n := range count {
			if err := f.Append(tx, entry(n)); err != nil {
				return err
			}
		}
		return nil
	})
}

// grow appends and seals events, once for each count.
func (f fixture) grow(counts ...int) {
	f.t.Helper()
	for _, count := range counts {
		testenv.Must(f.t, f.write(count))
		testenv.Must(f.t, f.Seal(f.t.Context()))
	}
}

// tamper runs statements as the database's owner could.
func (f fixture) tamper(statements ...string) {
	f.t.Helper()
	dbtest.DropAuditTriggers(f.t, f.db)
	for _, statement := range statements {
		dbtest.Exec(f.t, f.db, statement)
	}
}

func (f fixture) verifies(sealed, unsealed int64) audit.Report {
	f.t.Helper()
	report, err := f.Verify(f.t.Context(), audit.Checks{})
	testenv.Must(f.t, err)
	testenv.Equal(f.t, []int64{report.Sealed, report.Unsealed}, []int64{sealed, unsealed})
	return report
}

func (f fixture) brokenAt(eventID int64, cause string) {
	f.t.Helper()
	_, err := f.Verify(f.t.Context(), audit.Checks{})
	fault, ok := errors.AsType[*audit.BrokenError](err)
	if !ok {
		f.t.Fatalf("Verify returned %v, want a broken log", err)
	}
	testenv.Contains(f.t, fault.Error(), cause)
	testenv.Equal(f.t, fault.EventID, eventID)
}

func (f fixture) events(query audit.Query) []string {
	f.t.Helper()
	events, err := f.Events(f.t.Context(), query)
	testenv.Must(f.t, err)
	lines := make([]string, len(events))
	for i, e := range events {
		lines[i] = fmt.Sprintf("%d %s %s|%s", e.ID, e.Type, []byte(e.Details), []byte(e.Payload))
	}
	return lines
}

func rows[Row any](f fixture, order string) []Row {
	f.t.Helper()
	var found []Row
	testenv.Must(f.t, f.db.Read(f.t.Context()).Order(order).Find(&found).Error)
	return found
}
