package models_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestImportCopiesAllOrNothingWithEveryTypeIntact(t *testing.T) {
	t.Parallel()
	source, target := dbtest.SQLite(t), dbtest.Postgres(t)
	// The child's name sorts first, and there are rows for several batches.
	dbtest.Exec(t, source, `CREATE TABLE zoo (id INTEGER PRIMARY KEY AUTOINCREMENT, open BOOLEAN, data BLOB, name TEXT);
		CREATE TABLE ape (zoo_id BIGINT REFERENCES zoo);
		INSERT INTO zoo VALUES (1, TRUE, x'00ff', 'é?'), (2, FALSE, x'', ''), (3, NULL, NULL, NULL), (9, NULL, NULL, NULL);
		DELETE FROM zoo WHERE id = 9;
		WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 10001) INSERT INTO ape SELECT 1 FROM n`)
	dbtest.Exec(t, target, `CREATE TABLE zoo (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, open BOOLEAN, data BYTEA, name TEXT)`)
	var reports []string
	transfer := func() error {
		reports = nil
		return target.Write(t.Context(), func(tx *models.Tx) error {
			_, err := tx.Import(t.Context(), source, func(table string, done, total int64) { reports = append(reports, fmt.Sprint(table, " ", done, total)) })
			return err
		})
	}
	testenv.Contains(t, fmt.Sprint(transfer()), "copy the table ape")
	testenv.Equal(t, count(t, target, "zoo"), 0)

	dbtest.Exec(t, target, "CREATE TABLE ape (zoo_id BIGINT REFERENCES zoo)")
	testenv.Must(t, transfer())
	testenv.Equal(t, reports, []string{"zoo 3 10004", "ape 10003 10004", "ape 10004 10004"})
	dbtest.Exec(t, target, "INSERT INTO zoo (name) VALUES ('next')")
	for _, row := range []string{
		`id = 1 AND open AND data = '\x00ff' AND name = 'é' || chr(63)`,
		"id = 2 AND NOT open AND data = '' AND name = ''",
		"id = 3 AND open IS NULL AND data IS NULL AND name IS NULL",
		"id = 10 AND name = 'next'",
	} {
		testenv.Equal(t, count(t, target, "zoo WHERE "+row), 1)
	}
	testenv.Contains(t, fmt.Sprint(transfer()), "not empty")
}

func TestAFencedDatabaseTakesNoWriteOnceTheSecretIsAnother(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		dbtest.Exec(t, db, "INSERT INTO deployment (singleton, id, secret_check) VALUES (1, 'test', 'old')")
		db.Fence("old")
		testenv.Must(t, db.Ping(t.Context()))
		dbtest.Exec(t, db, "UPDATE deployment SET secret_check = 'new'")
		err := db.Write(t.Context(), func(tx *models.Tx) error { return tx.Exec("DELETE FROM deployment").Error })
		testenv.ErrorIs(t, err, models.ErrSecretRotated)
		testenv.ErrorIs(t, db.Ping(t.Context()), models.ErrSecretRotated)
		testenv.Equal(t, count(t, db, "deployment"), 1)
	})
}
