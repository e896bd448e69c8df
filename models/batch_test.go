package models_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func pause(name string) models.Pause { return models.Pause{Scope: models.PauseTool, Name: name} }

func pausing(names ...string) *models.Batch {
	var b models.Batch
	for _, name := range names {
		models.Insert(&b, "", pause(name))
	}
	return &b
}

func pausedNames(t *testing.T, db *models.DB) (names []string) {
	t.Helper()
	testenv.Must(t, db.Read(t.Context()).Raw("SELECT name FROM pauses ORDER BY name").Scan(&names).Error)
	return names
}

func TestABatchRunsInTheOrderOfTheCalls(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		const among = "FROM pauses WHERE name IN ? AND scope = ? ORDER BY name"
		var first, last models.Batch
		var before, after, none []models.Pause
		models.Load(&first, &before, among, []string{"a", "b?"}, models.PauseTool)
		models.Insert(&first, "", pause("a"), pause("b?"), pause("c"))
		models.Load(&first, &after, among, []string{"a", "b?"}, models.PauseTool)
		models.Load(&first, &none, among, []string{}, models.PauseTool)
		testenv.Must(t, db.WriteBetween(t.Context(), &first, &last, func(tx *models.Tx) error {
			deleted := tx.Exec("DELETE FROM pauses WHERE name = 'a'")
			testenv.Equal(t, deleted.RowsAffected, 1)
			last.Exec("DELETE FROM pauses WHERE name = ?", "c")
			return deleted.Error
		}))
		testenv.Equal(t, [][]models.Pause{before, after, none}, [][]models.Pause{nil, {pause("a"), pause("b?")}, nil})
		testenv.Equal(t, pausedNames(t, db), []string{"b?"})
	})
}

func TestNothingCommitsAfterAFailureEvenIfItIsIgnored(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		type write struct {
			tx     *models.Tx
			last   *models.Batch
			cancel func()
		}
		for name, fail := range map[string]func(w write) error{
			"a write of the last batch": func(w write) error { models.Insert(w.last, "", pause("a")); return nil },
			"a batch":                   func(w write) error { _ = w.tx.Send(pausing("a")); return nil },
			"a gorm query":              func(w write) error { w.tx.Exec("DELETE FROM nowhere"); return nil },
			"an error of the write":     func(write) error { return errors.New("no") },
			"a caller that left":        func(w write) error { w.cancel(); return nil },
			"a panic":                   func(write) error { panic("no") },
		} {
			attempt := func() (err error) {
				defer func() {
					if cause := recover(); cause != nil {
						err = fmt.Errorf("panic: %v", cause)
					}
				}()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var last models.Batch
				return db.WriteBetween(ctx, pausing("a"), &last, func(tx *models.Tx) error { return fail(write{tx, &last, cancel}) })
			}
			if attempt() == nil {
				t.Errorf("%s: the write succeeded", name)
			}
			testenv.Equal(t, pausedNames(t, db), nil)
		}
		dbtest.Exec(t, db, "DELETE FROM pauses") // No connection was left inside a transaction.
	})
}

func TestAWriteOfBatchesAloneIsFencedToo(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		dbtest.Exec(t, db, "INSERT INTO deployment (singleton, id, secret_check) VALUES (1, 'id', 'new')")
		db.Fence("old")
		err := db.WriteBetween(t.Context(), pausing("a"), pausing("b"), func(*models.Tx) error { return nil })
		testenv.ErrorIs(t, err, models.ErrSecretRotated)
		testenv.Equal(t, pausedNames(t, db), nil)
	})
}

func TestAnUpdateStoresWhatWasChangedInACopy(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		var stored []models.Action
		var first, last models.Batch
		for _, id := range []string{"a", "b", "c"} {
			models.Insert(&first, "", models.Action{ID: id, Arguments: []byte("[1]"), Editors: []string{"ana"}, Output: []byte("out")})
		}
		models.LoadLocked(&first, &stored, true, "FROM actions ORDER BY id")
		var changed []*models.Action
		testenv.Must(t, db.WriteBetween(t.Context(), &first, &last, func(*models.Tx) error {
			a, b, c := stored[0].Clone(), stored[1].Clone(), stored[2].Clone()
			a.Arguments, a.Editors[0], a.Output, a.Terms.Partial = []byte("[2]"), "ben", nil, true
			b.Output, c.Output = []byte{}, []byte("other")
			changed = []*models.Action{a, b, c}
			last.Update(models.Compare(&stored[0], a), models.Compare(&stored[1], b), models.Compare(&stored[2], c))
			return nil
		}))
		var byGorm []*models.Action
		testenv.Must(t, db.Read(t.Context()).Order("id").Find(&byGorm).Error)
		testenv.Equal(t, byGorm, changed)
	})
}

func TestALoaderNeverServesACallerFromAQueryThatBeganEarlier(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		loader := models.RowLoader(db, "FROM pauses WHERE name IN ?", func(p *models.Pause) string { return p.Name })
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for n := range 20 {
					name := fmt.Sprint(caller, "-", n)
					before, _ := loader.Load(t.Context(), name)
					err := db.Write(t.Context(), func(tx *models.Tx) error { return tx.Send(pausing(name)) })
					if after, _ := loader.Load(t.Context(), name); before != nil || after == nil || after.Name != name || err != nil {
						t.Errorf("%s was %v, and after its write is %v: %v", name, before, after, err)
					}
				}
			})
		}
		callers.Wait()
	})
}
