package models_test

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestAWriteThatStorageRefusedFailsThePing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		write := func(first string) error {
			return db.Write(t.Context(), func(tx *models.Tx) error {
				tx.Exec(first)
				return tx.Create(&models.Policy{Version: "large", Source: make([]byte, 1<<20)}).Error
			})
		}
		testenv.False(t, models.Unavailable(write("SELECT no_such_column")))
		testenv.Must(t, db.Ping(t.Context()))

		limit, want := "SET TRANSACTION READ ONLY", models.ErrReadOnly
		if db.Read(t.Context()).Name() == "sqlite" {
			limit, want = "PRAGMA max_page_count = 1", models.ErrDiskFull
		}
		testenv.True(t, models.Unavailable(write(limit)))
		testenv.ErrorIs(t, db.Ping(t.Context()), want)
	})
}
