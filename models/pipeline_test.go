package models_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func pause(name string) models.Pause { return models.Pause{Scope: models.PauseTool, Name: name} }

func pausedNames(t *testing.T, db *models.DB) []string {
	t.Helper()
	names, err := models.Values[string](db.Read(t.Context()), "SELECT name FROM pauses ORDER BY name").All()
	testenv.Must(t, err)
	return names
}

func TestQueuedStatementsRunInTheOrderOfTheCalls(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) error {
			const among = "SELECT name FROM pauses WHERE name IN ? AND scope = ? ORDER BY name"
			before := models.Values[string](tx.DB, among, []string{"a", "b?"}, models.PauseTool)
			models.Insert(tx, "", pause("a"), pause("b?"), pause("c"))
			after := models.Values[string](tx.DB, among, []string{"a", "b?"}, models.PauseTool)
			none := models.Values[string](tx.DB, among, []string{}, models.PauseTool)
			deleted := tx.Exec("DELETE FROM pauses WHERE name = 'a'")
			testenv.Equal(t, deleted.RowsAffected, 1)
			for answer, want := range map[*models.Answer[string]][]string{before: nil, after: {"a", "b?"}, none: nil} {
				got, err := answer.All()
				testenv.Must(t, err)
				testenv.Equal(t, got, want)
			}
			tx.Queue("DELETE FROM pauses WHERE name = ?", "c")
			return deleted.Error
		}))
		testenv.Equal(t, pausedNames(t, db), []string{"b?"})
	})
}

func TestNothingCommitsAfterAFailureEvenIfItIsIgnored(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		for name, fail := range map[string]func(tx *models.Tx, cancel func()) error{
			"a queued write, last":  func(tx *models.Tx, _ func()) error { models.Insert(tx, "", pause("a")); return nil },
			"a read no one awaits":  func(tx *models.Tx, _ func()) error { models.Values[string](tx.DB, "SELECT x FROM nowhere"); return nil },
			"a gorm query":          func(tx *models.Tx, _ func()) error { tx.Exec("DELETE FROM nowhere"); return nil },
			"an error of the write": func(*models.Tx, func()) error { return errors.New("no") },
			"a caller that left":    func(_ *models.Tx, cancel func()) error { cancel(); return nil },
			"a panic":               func(*models.Tx, func()) error { panic("no") },
		} {
			write := func() (err error) {
				defer func() {
					if cause := recover(); cause != nil {
						err = fmt.Errorf("panic: %v", cause)
					}
				}()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				return db.Write(ctx, func(tx *models.Tx) error {
					models.Insert(tx, "", pause("a"))
					_, err := tx.Now()
					testenv.Must(t, err)
					return fail(tx, cancel)
				})
			}
			if write() == nil {
				t.Errorf("%s: the write succeeded", name)
			}
			testenv.Equal(t, pausedNames(t, db), nil)
		}
		dbtest.Exec(t, db, "DELETE FROM pauses") // No connection was left inside a transaction.
	})
}

func TestAWriteThatOnlyQueuesIsFencedToo(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		dbtest.Exec(t, db, "INSERT INTO deployment (singleton, id, secret_check) VALUES (1, 'id', 'new')")
		db.Fence("old")
		err := db.Write(t.Context(), func(tx *models.Tx) error {
			models.Insert(tx, "", pause("a"))
			return nil
		})
		testenv.ErrorIs(t, err, models.ErrSecretRotated)
		testenv.Equal(t, pausedNames(t, db), nil)
	})
}

func TestSavingAnActionNoticesChangesInPlace(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) error {
			_, err := tx.InsertAction(&models.Action{ID: "a", Arguments: []byte("[1]"), Editors: []string{"ana"}, Output: []byte("out")})
			return err
		}))
		var changed *models.Action
		testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) (err error) {
			changed, err = tx.LockAction("a").First()
			testenv.Must(t, err)
			changed.Arguments[1], changed.Editors[0], changed.Output, changed.Terms.Partial = '2', "ben", nil, true
			tx.SaveAction(changed)
			return nil
		}))
		byGorm, err := models.Find[models.Action](db.Read(t.Context()))
		testenv.Must(t, err)
		testenv.Equal(t, byGorm, changed)
	})
}
