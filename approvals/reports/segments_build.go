package reports

import (
	"context"
	"errors"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/sieve"
	"github.com/twokey/twokey/models"
)

const (
	day = 24 * time.Hour
	// segmentSize bounds what a search reads for one hit, and what one late change makes a worker read again.
	segmentSize = 4096
)

// builtSegment is a segment with all that is derived from it, to take the place of the front of a stale one.
type builtSegment struct {
	models.Segment
	replaces models.Segment
	// position is where the cursor stood when its actions were read.
	position int64
	totals   []models.SegmentTotal
	reviews  reviewFigures
	votes    votesByPerson
	sieve    []models.SegmentSieve
}

// buildSegment builds the front of one stale segment, or returns nil if none is due.
func (s *Service) buildSegment(ctx context.Context, settle time.Duration) (next *builtSegment, err error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	err = s.db.Survey(ctx, func(view *gorm.DB) error {
		cursor, err := models.Find[models.SegmentCursor](view)
		if cursor == nil {
			return err
		}
		if next, err = nextSegment(view, now, now.Add(-settle)); next != nil {
			next.position = cursor.Position
		}
		return err
	})
	return next, err
}

func nextSegment(view *gorm.DB, now, settled models.Instant) (*builtSegment, error) {
	var due segments
	if err := view.Where("stale AND built_at <= ?", settled).Order("first_id DESC").Limit(2).Find(&due).Error; err != nil {
		return nil, err
	}
	for _, stale := range due {
		endID, err := cutOf(view, stale)
		if err != nil {
			return nil, err
		}
		// Only the newest segment reaches into the present.
		if stale.EndID != endOfIDs || endID <= models.FirstID(models.ActionIDPrefix, settled) {
			return deriveSegment(view, stale, endID, now)
		}
	}
	return nil, nil
}

// cutOf returns where a segment must end in order to hold no actions, or at most segmentSize of one day.
func cutOf(view *gorm.DB, s models.Segment) (endID string, err error) {
	idAt := func(offset int) (id string, err error) {
		err = view.Model(&models.Action{}).Select("id").Where("id >= ? AND id < ?", s.FirstID, s.EndID).Order("id").Offset(offset).Limit(1).Scan(&id).Error
		return id, err
	}
	oldest, err := idAt(0)
	if oldest == "" {
		return s.EndID, err
	}
	dawn := models.InstantOf(models.InstantOfID(oldest).Time().Truncate(day))
	if firstOfDay := models.FirstID(models.ActionIDPrefix, dawn); s.FirstID < firstOfDay && firstOfDay <= oldest {
		return firstOfDay, nil
	}
	endID = s.EndID
	if firstOfNextDay := models.FirstID(models.ActionIDPrefix, dawn.Add(day)); oldest < firstOfNextDay {
		endID = min(endID, firstOfNextDay)
	}
	surplus, err := idAt(segmentSize)
	if surplus != "" {
		endID = min(endID, surplus)
	}
	return endID, err
}

// deriveSegment takes texts only as they are stored, and so masked. Erasure has an event, and so reaches the sieve too.
func deriveSegment(view *gorm.DB, stale models.Segment, endID string, now models.Instant) (*builtSegment, error) {
	b := &builtSegment{Segment: models.Segment{FirstID: stale.FirstID, EndID: endID, BuiltAt: now}, replaces: stale, votes: votesByPerson{}}
	own := func(table, id string) *gorm.DB { return rowsOf(view, table, id)(b.FirstID, b.EndID) }
	var texts, labels, audiences, voters []string
	err := errors.Join(
		own("actions", "id").Select(selection.Sums+", MIN(amount_minor) AS least_amount, MAX(amount_minor) AS most_amount, currency, status, tool, agent").
			Group("currency, status, tool, agent").Scan(&b.totals).Error,
		eachReview(own("actions", "id"), b.reviews.add),
		b.votes.read(own("votes", "action_id")),
		own("actions", "id").Pluck("search_text", &texts).Error,
		own("action_targets", "action_id").Pluck("label", &labels).Error,
		own("viewers", "action_id").Pluck("audience", &audiences).Error,
		own("votes", "action_id").Pluck("person_id", &voters).Error,
	)
	b.Size = len(texts)
	for i := range b.totals {
		b.totals[i].Segment = b.FirstID
	}
	var held sieve.Builder
	for _, text := range append(texts, labels...) {
		held.AddText(strings.ToLower(text))
	}
	for _, name := range append(audiences, voters...) {
		held.Add(sieve.Name(name))
	}
	for number, bits := range held.Parts() {
		b.sieve = append(b.sieve, models.SegmentSieve{Segment: b.FirstID, Part: number, Bits: bits})
	}
	return b, err
}
