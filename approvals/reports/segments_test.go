package reports

import (
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// Each case lets something happen between one worker's reading a segment and its storing it.
func TestASegmentThatIsBuiltOnABusyLogHidesNoChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// changed is whether one of the segment's actions changes, and passed whether another worker moves the cursor on.
		changed, passed, stored bool
	}{
		"the cursor passes other events":     {passed: true, stored: true},
		"the cursor passes its event":        {changed: true, passed: true},
		"its event is still to be looked at": {changed: true, stored: true},
	} {
		t.Run(name, func(t *testing.T) {
			dbtest.Each(t, func(t *testing.T, db *models.DB) {
				keys, err := keyring.New(testenv.Secret)
				testenv.Must(t, err)
				log, err := audit.New(db, keys, "test")
				testenv.Must(t, err)
				ctx, s := t.Context(), New(nil, db, log)
				write := func(fn func(*models.Tx) error) { testenv.Must(t, db.Write(ctx, fn)) }

				dawn := models.InstantOf(time.Now().Add(-2 * day).Truncate(day))
				a := &models.Action{ID: models.NewID(models.ActionIDPrefix, dawn), Arguments: []byte("{}"), Tool: "refund", Status: api.StatusPending}
				write(func(tx *models.Tx) error { return tx.Create(a).Error })
				testenv.Must(t, s.markSegments(ctx))
				built, err := s.buildSegment(ctx, 0)
				for ; err == nil && built.Size == 0; built, err = s.buildSegment(ctx, 0) {
					write(built.store)
				}
				testenv.Must(t, err)

				want := a.Status
				if c.changed {
					want = api.StatusCancelled
					dbtest.Exec(t, db, "UPDATE actions SET status = ?", want)
					write(func(tx *models.Tx) error {
						return log.Append(tx, audit.Entry{Type: audit.Became(want), ActionID: a.ID})
					})
				}
				if c.passed {
					write(func(tx *models.Tx) (err error) {
						for i := 0; i < trailSlack && err == nil; i++ {
							err = log.Append(tx, audit.Entry{Type: audit.VoteRefused, ActionID: models.NewID(models.ActionIDPrefix, dawn.Add(day))})
						}
						return err
					})
				}
				testenv.Must(t, log.Seal(ctx))
				testenv.Must(t, s.markSegments(ctx))
				stored, err := s.storeSegment(ctx, built)
				testenv.Must(t, err)
				testenv.Equal(t, stored, c.stored)

				for range 2 { // Before the workers catch up, and after.
					counts, err := census(db.Read(ctx), []string{a.Tool})
					testenv.Must(t, err)
					testenv.Equal(t, counts, []Headcount{{Tool: a.Tool, Status: want, Actions: 1}})
					testenv.Must(t, s.TendSegments(ctx, 0))
				}
			})
		})
	}
}
