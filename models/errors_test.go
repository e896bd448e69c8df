package models_test

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestATransactionLostToAStallIsAnOutageAndAWrongQueryIsNot(t *testing.T) {
	t.Parallel()
	db := dbtest.Postgres(t)
	err := db.Write(t.Context(), func(tx *models.Tx) error {
		var session, alive int
		testenv.Must(t, tx.Raw("SELECT pg_backend_pid(), set_config('idle_in_transaction_session_timeout', '1ms', true)").Row().Scan(&session, new(string)))
		testenv.Eventually(t, "the server ends the session", func() bool {
			testenv.Must(t, db.Read(t.Context()).Raw("SELECT COUNT(*) FROM pg_stat_activity WHERE pid = ?", session).Scan(&alive).Error)
			return alive == 0
		})
		return tx.Exec("SELECT 1").Error
	})
	if !models.Unavailable(err) {
		t.Fatalf("%v is not taken for an outage", err)
	}
	testenv.False(t, models.Unavailable(db.Read(t.Context()).Exec("SELECT nothing").Error))
}
