// Package dbtest gives each test a private database of either kind.
package dbtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// Each runs a test in parallel on a fresh SQLite database and a fresh PostgreSQL one.
func Each(t *testing.T, test func(t *testing.T, db *models.DB)) {
	t.Helper()
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLite(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, Postgres(t))
	})
}

// SQLite returns a migrated database that is closed when the test ends.
func SQLite(t testing.TB) *models.DB {
	t.Helper()
	image, err := migrated()
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "twokey.db")
	testenv.Must(t, os.WriteFile(path, image, 0o600))
	db, err := models.OpenSQLite(t.Context(), path)
	return opened(t, db, err)
}

// migrated is an empty database's file. Under the race detector, migrating takes longer than most tests.
var migrated = sync.OnceValues(func() (image []byte, err error) {
	folder, err := os.MkdirTemp("", "twokey-image-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	path := filepath.Join(folder, "twokey.db")
	db, err := models.OpenSQLite(context.Background(), path)
	if err != nil {
		return nil, err
	}
	if err := db.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// Postgres returns a migrated database that is dropped when the test ends.
func Postgres(t testing.TB) *models.DB {
	t.Helper()
	db, err := models.OpenPostgres(t.Context(), testenv.MigratedPostgresURL(t))
	return opened(t, db, err)
}

func opened(t testing.TB, db *models.DB, err error) *models.DB {
	t.Helper()
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, db.Close()) })
	return db
}

// Exec changes the database behind Twokey's back.
func Exec(t testing.TB, db *models.DB, statement string, args ...any) {
	t.Helper()
	testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) error { return tx.Exec(statement, args...).Error }))
}

// DropAuditTriggers does what an intruder with the database owner's rights would do first.
func DropAuditTriggers(t testing.TB, db *models.DB) {
	t.Helper()
	suffix := ""
	if db.Read(t.Context()).Name() == "postgres" {
		suffix = " ON events"
	}
	Exec(t, db, "DROP TRIGGER events_no_update"+suffix)
	Exec(t, db, "DROP TRIGGER events_no_delete"+suffix)
}
