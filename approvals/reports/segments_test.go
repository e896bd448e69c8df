package reports

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// newService returns reports on rows that the test stores itself, among which there must be no vote.
func newService(t *testing.T, db *models.DB) *Service {
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	return New(&store.Store{DB: db, Audit: log})
}

func TestASearchReachesThroughEveryBatchOfSegments(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		ctx, s := t.Context(), newService(t, db)
		var actions []*models.Action
		for i := range 60 {
			id := models.NewID(models.ActionIDPrefix, models.InstantOf(time.Now().Add(-time.Duration(i+1)*day)))
			actions = append(actions, &models.Action{ID: id, Arguments: []byte("{}"), Status: api.StatusDenied, SearchText: fmt.Sprintf("%s refund order:#%d", id, 104200+i)})
		}
		testenv.Must(t, db.Write(ctx, func(tx *models.Tx) error { return tx.CreateInBatches(actions, 20).Error }))
		testenv.Must(t, s.markSegments(ctx))
		testenv.Must(t, s.RefreshSegments(ctx, 0))
		all, err := segmentsIn(db.Read(ctx))
		testenv.Must(t, err)
		testenv.Equal(t, []int{len(all), len(all.stale())}, []int{62, 1})

		for search, want := range map[string][]*models.Action{
			"refund": actions, "order:#104259": actions[59:], "#10422": actions[20:30], "chargeback": nil,
			actions[7].ID: actions[7:8], actions[7].ID[len(actions[7].ID)-9:]: nil,
		} {
			var listed []string
			for cursor := new(""); cursor != nil; {
				h, err := s.History(ctx, auth.Operator(), HistoryQuery{HistoryFilter: HistoryFilter{Search: search}, Cursor: *cursor})
				testenv.Must(t, err)
				testenv.Equal(t, h.Count, len(want))
				listed, cursor = append(listed, lists.Map(h.Rows.Items, func(r HistoryRow) string { return r.ID })...), h.Rows.NextCursor
			}
			testenv.Equal(t, fmt.Sprint(listed), fmt.Sprint(lists.Map(want, func(a *models.Action) string { return a.ID })))
		}
	})
}

func TestTotalsAreWholeForAMonthAndOtherwiseSayWhereTheyStop(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		ctx, s, today := t.Context(), newService(t, db), time.Now().UTC().Truncate(day)
		var actions []*models.Action
		for i := range 4 * 60 {
			id := models.NewID(models.ActionIDPrefix, models.InstantOf(today.AddDate(0, 0, -1-10*(i%4)))+models.Instant(i))
			actions = append(actions, &models.Action{ID: id, Arguments: []byte("{}"), Status: api.StatusDenied, SearchText: id + " refund"})
		}
		testenv.Must(t, db.Write(ctx, func(tx *models.Tx) error { return tx.CreateInBatches(actions, 20).Error }))
		testenv.Must(t, s.markSegments(ctx))
		testenv.Must(t, s.RefreshSegments(ctx, 0))
		// Each of the four days now passes for a busy one.
		dbtest.Exec(t, db, "UPDATE segments SET size = 20000 WHERE size = 60")

		total := func(query HistoryQuery) []int64 {
			query.Search = "refund"
			h, err := s.History(ctx, auth.Operator(), query)
			testenv.Must(t, err)
			return []int64{int64(h.Count), int64(h.CountedSince)}
		}
		month := HistoryFilter{From: today.AddDate(0, 0, -31).Format(time.DateOnly), To: today.AddDate(0, 0, -1).Format(time.DateOnly)}
		testenv.Equal(t, total(HistoryQuery{}), []int64{180, today.AddDate(0, 0, -30).UnixMicro()})
		testenv.Equal(t, total(HistoryQuery{TotalAll: true}), []int64{240, 0})
		testenv.Equal(t, total(HistoryQuery{HistoryFilter: month}), []int64{240, 0})
		testenv.Equal(t, total(HistoryQuery{HistoryFilter: HistoryFilter{From: month.From}}), []int64{240, 0})
	})
}

// Each case lets something happen between one worker's reading a segment and its storing it.
func TestASegmentThatIsBuiltOnABusyLogHidesNoChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// changed is whether one of the segment's actions changes, and passed whether another worker moves the cursor on.
		changed, erased, passed, stored bool
	}{
		"the cursor passes other events":     {passed: true, stored: true},
		"the cursor passes its event":        {changed: true, passed: true},
		"its event is still to be looked at": {changed: true, stored: true},
		"its action is erased":               {changed: true, erased: true},
	} {
		t.Run(name, func(t *testing.T) {
			dbtest.Each(t, func(t *testing.T, db *models.DB) {
				ctx, s := t.Context(), newService(t, db)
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
						return s.audit.Append(tx, audit.Entry{Type: audit.Became(want), ActionID: a.ID})
					})
				}
				if c.erased {
					dbtest.Exec(t, db, "UPDATE actions SET erased_at = 1")
				}
				if c.passed {
					write(func(tx *models.Tx) (err error) {
						for i := 0; i < trailSlack && err == nil; i++ {
							err = s.audit.Append(tx, audit.Entry{Type: audit.VoteRefused, ActionID: models.NewID(models.ActionIDPrefix, dawn.Add(day))})
						}
						return err
					})
				}
				testenv.Must(t, s.audit.Seal(ctx))
				testenv.Must(t, s.markSegments(ctx))
				stored, err := s.storeSegment(ctx, built)
				testenv.Must(t, err)
				testenv.Equal(t, stored, c.stored)

				for range 2 { // Before the workers catch up, and after.
					counts, err := census(db.Read(ctx), []string{a.Tool})
					testenv.Must(t, err)
					testenv.Equal(t, counts, []Headcount{{Tool: a.Tool, Status: want, Actions: 1}})
					testenv.Must(t, s.RefreshSegments(ctx, 0))
				}
			})
		})
	}
}
