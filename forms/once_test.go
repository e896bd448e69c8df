package forms

import (
	"net/url"
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func newSubmission() Submission {
	return Submission{Path: "/tokens", Values: url.Values{IDField: {NewID()}}, Patience: time.Minute}
}

// age makes every record older, since the database's clock cannot be set.
func age(t *testing.T, db *models.DB, by time.Duration) {
	t.Helper()
	dbtest.Exec(t, db, "UPDATE sent_forms SET sent_at = sent_at - ?", by.Microseconds())
}

func TestAResultIsKeptBrieflyAndItsRecordForLonger(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		form, calls := newSubmission(), 0
		send := func() ([]byte, error) {
			// Each submission reaches another server.
			return NewStore(db, testenv.Logger(t)).Once(t.Context(), form, func() []byte {
				calls++
				return []byte("secret")
			})
		}
		swept := func() *models.SentForm {
			testenv.Must(t, NewStore(db, testenv.Logger(t)).sweep(t.Context()))
			row, err := models.Find[models.SentForm](db.Read(t.Context()))
			testenv.Must(t, err)
			return row
		}
		for _, want := range []string{"", "secret"} {
			earlier, err := send()
			testenv.Must(t, err)
			testenv.Equal(t, string(earlier), want)
			testenv.Lacks(t, string(swept().Result), "secret")
		}
		age(t, db, resultLifetime)
		for range 2 { // Before the sweep, and after it.
			_, err := send()
			testenv.Contains(t, err.Error(), "nothing was done this time")
			testenv.Equal(t, len(swept().Result), 0)
		}
		testenv.Equal(t, calls, 1)
		age(t, db, recordLifetime)
		testenv.True(t, swept() == nil)
	})
}

func TestAFormWhoseServerStoppedIsNotActedOnAgain(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		store, form := NewStore(db, testenv.Logger(t)), newSubmission()
		_, err := store.Once(t.Context(), form, func() []byte {
			age(t, db, form.Patience)
			_, err := store.Once(t.Context(), form, func() []byte {
				t.Error("the form was acted on twice")
				return nil
			})
			testenv.Contains(t, err.Error(), "may or may not have taken effect")
			return nil
		})
		testenv.Must(t, err)
	})
}
