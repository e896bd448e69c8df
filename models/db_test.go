package models_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

type opener func() (*models.DB, error)

// eachEmpty runs a test against a database of either kind that no one has opened yet.
func eachEmpty(t *testing.T, test func(t *testing.T, open opener)) {
	t.Helper()
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "twokey.db")
		test(t, func() (*models.DB, error) { return models.OpenSQLite(t.Context(), path) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		url := testenv.PostgresURL(t)
		test(t, func() (*models.DB, error) { return models.OpenPostgres(t.Context(), url) })
	})
}

func count(t *testing.T, db *models.DB, from string) (n int) {
	t.Helper()
	testenv.Must(t, db.Read(t.Context()).Raw("SELECT COUNT(*) FROM "+from).Scan(&n).Error)
	return n
}

func TestSeveralProcessesCanBeFirstToOpen(t *testing.T) {
	eachEmpty(t, func(t *testing.T, open opener) {
		errs := make([]error, 6)
		var openers sync.WaitGroup
		for i := range errs {
			openers.Go(func() {
				var db *models.DB
				if db, errs[i] = open(); errs[i] == nil {
					errs[i] = errors.Join(db.Write(t.Context(), func(tx *models.Tx) error {
						return tx.Create(&models.TreeHash{StoredIndex: int64(i), Hash: []byte{0}}).Error
					}), db.Close())
				}
			})
		}
		openers.Wait()
		testenv.Must(t, errors.Join(errs...))

		db, err := open()
		testenv.Must(t, err)
		testenv.Equal(t, count(t, db, "tree_hashes"), len(errs))
		testenv.Equal(t, count(t, db, "goose_db_version WHERE version_id = 1"), 1)
		testenv.Must(t, db.Close())
	})
}

func TestNewerSchemaIsRefused(t *testing.T) {
	eachEmpty(t, func(t *testing.T, open opener) {
		db, err := open()
		testenv.Must(t, err)
		dbtest.Exec(t, db, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, TRUE)")
		testenv.Must(t, db.Close())

		_, err = open()
		testenv.Contains(t, fmt.Sprint(err), "9999", "upgrade Twokey")
	})
}

func TestEventCanOnlyBeGivenItsPositionOnce(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		refused := func(statement string) {
			t.Helper()
			err := db.Write(t.Context(), func(tx *models.Tx) error { return tx.Exec(statement).Error })
			testenv.Contains(t, fmt.Sprint(err), "audit events cannot be changed or deleted")
		}
		dbtest.Exec(t, db, "INSERT INTO events (action_id, body, seal) VALUES ('a', ?, 's')", []byte("{}"))
		refused("UPDATE events SET body = 'x'")
		refused("UPDATE events SET id = 7")
		refused("UPDATE events SET action_id = 'b'")
		refused("UPDATE events SET seal = 'x', position = 0")
		refused("DELETE FROM events")

		dbtest.Exec(t, db, "UPDATE events SET position = 0")
		refused("UPDATE events SET position = 1")
		refused("UPDATE events SET position = NULL")
		refused("DELETE FROM events")
		testenv.Equal(t, count(t, db, "events WHERE position = 0"), 1)
	})
}

func TestBothMigrationsYieldTheSameSchema(t *testing.T) {
	t.Parallel()
	list := func(db *models.DB, query string) (lines []string) {
		testenv.Must(t, db.Read(t.Context()).Raw(query).Scan(&lines).Error)
		return slices.Sorted(slices.Values(lines))
	}
	sqlite, postgres := dbtest.SQLite(t), dbtest.Postgres(t)

	columns := list(sqlite, `SELECT t.name || '.' || c.name || CASE WHEN c."notnull" OR c.pk THEN '' ELSE '?' END
		FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND t.name NOT IN ('goose_db_version', 'sqlite_sequence')`)
	testenv.Contains(t, strings.Join(columns, " "), "actions.id ", "actions.output?")
	testenv.Equal(t, columns, list(postgres, `SELECT table_name || '.' || column_name || CASE is_nullable WHEN 'NO' THEN '' ELSE '?' END
		FROM information_schema.columns WHERE table_schema = 'public' AND table_name <> 'goose_db_version'`))

	testenv.Equal(t,
		list(sqlite, `SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL`),
		list(postgres, `SELECT indexname FROM pg_indexes WHERE schemaname = 'public' AND indexname NOT IN (SELECT conname FROM pg_constraint)`))
}
