package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/replay"
)

// PreviewPeriod is how far back the replay on a proposal's card goes.
const PreviewPeriod = 30 * 24 * time.Hour

// Bounds limits a replay that someone is waiting for.
type Bounds struct {
	// Actions is how many of the latest are compared. As many again from before them go into the totals of `over` rules.
	Actions int
	Time    time.Duration
}

// DefaultBounds leaves a request most of the time that it may take.
func DefaultBounds() Bounds { return Bounds{Actions: 50_000, Time: 10 * time.Second} }

var errOutOfTime = errors.New("the replay has used its time")

// Preview is Replay within bounds, and says what it had to leave out. It takes no lock, so call it outside any transaction.
func (s *Service) Preview(ctx context.Context, candidate *policy.Policy, bounds Bounds) (preview replay.Preview, err error) {
	deadline := time.Now().Add(bounds.Time)
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return preview, err
	}
	compared, start, err := s.latestPlaces(ctx, now.Add(-PreviewPeriod), now+1, bounds.Actions)
	if err != nil {
		return preview, err
	}
	r := replay.New(candidate, replay.Times{})
	leadStart := start.Add(-r.Lead())
	counted, countedFrom, err := s.latestPlaces(ctx, leadStart, start, bounds.Actions)
	if err != nil {
		return preview, err
	}
	preview = replay.Preview{From: start.Time(), To: now.Time(), Partial: start != now.Add(-PreviewPeriod), LowTotals: countedFrom != leadStart}

	// Ids go by submission, and totals by authorization.
	places := slices.Concat(counted, compared)
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) })
	err = s.visitPast(ctx, places, func(a replay.Action) error {
		switch {
		case !time.Now().Before(deadline):
			preview.To, preview.Partial = max(start, models.InstantOf(a.At)).Time(), true
			return errOutOfTime
		case models.InstantOfID(a.ID) < start:
			r.Count(a)
			return nil
		}
		return r.Compare(ctx, a)
	})
	if errors.Is(err, errOutOfTime) {
		err = nil
	}
	preview.Report = r.Report()
	return preview, err
}

// latestPlaces returns at most so many of the last actions that agents submitted in a period, and the time from which that is all of them.
func (s *Service) latestPlaces(ctx context.Context, from, end models.Instant, most int) (places []place, completeFrom models.Instant, err error) {
	err = s.store.DB.Read(ctx).Model(&models.Action{}).Select(placeInOrder+" AS at, id").
		Where("id >= ? AND id < ?", models.FirstID(models.ActionIDPrefix, from), models.FirstID(models.ActionIDPrefix, end)).
		Where("agent <> ?", models.RequestAgent).Order("id DESC").Limit(most + 1).Scan(&places).Error
	if len(places) <= most {
		return places, from, err
	}
	from = models.InstantOfID(places[most].ID) + 1
	return slices.DeleteFunc(places, func(p place) bool { return models.InstantOfID(p.ID) < from }), from, err
}
