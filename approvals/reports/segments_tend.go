package reports

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/models"
)

const (
	day = 24 * time.Hour
	// segmentSize bounds what a search reads for one hit, and what one late change makes a worker read again.
	segmentSize = 4096
	// trailSlack is how many events the cursor may trail by, to spare a write on every tick.
	trailSlack = 200
)

// TendSegments marks the segments in which something has happened, and builds those that have had the time to settle.
func (s *Service) TendSegments(ctx context.Context, settle time.Duration) error {
	for {
		if err := s.markSegments(ctx); err != nil {
			return err
		}
		if built, err := s.buildSegment(ctx, settle); !built {
			return err
		}
	}
}

// markSegments follows the audit log, in which every change to an action has an event.
func (s *Service) markSegments(ctx context.Context) error {
	for {
		var cursor *models.SegmentCursor
		var all segments
		var trail []audit.Trace
		var next int64
		err := s.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
			if cursor, err = models.Find[models.SegmentCursor](view); cursor == nil {
				return err
			}
			if trail, next, err = audit.Trail(view, cursor.Position, trailLimit); err != nil {
				return err
			}
			all, err = storedSegments(view)
			return err
		})
		if err != nil {
			return err
		}
		if len(all) == 0 {
			return s.db.Write(ctx, startSegments)
		}
		sealed := slices.DeleteFunc(trail, func(t audit.Trace) bool { return t.Position == nil })
		changed := lists.Map(sealed, func(t audit.Trace) string { return t.ActionID })
		if len(all.spoil(changed)) == 0 && len(sealed) < trailSlack {
			return nil
		}
		err = s.changeSegments(ctx, cursor.Position, func(tx *models.Tx) error { return markStale(tx, changed, next) })
		if err != nil || len(sealed) < trailLimit {
			return err
		}
	}
}

// markStale reads the segments again, since another worker may have built one.
func markStale(tx *models.Tx, actionIDs []string, next int64) error {
	all, err := storedSegments(tx.DB)
	if err != nil {
		return err
	}
	if spoilt := all.spoil(actionIDs); len(spoilt) > 0 {
		if err := tx.Exec("UPDATE segments SET stale = TRUE WHERE first_id IN ?", spoilt).Error; err != nil {
			return err
		}
	}
	return tx.Exec("UPDATE segment_cursors SET position = ?", next).Error
}

func startSegments(tx *models.Tx) error {
	tx.Lock(models.SegmentsLock)
	position, err := audit.End(tx.DB)
	if err != nil {
		return err
	}
	for _, table := range []string{"segments", "segment_cursors"} {
		if err := tx.Exec("DELETE FROM " + table).Error; err != nil {
			return err
		}
	}
	if err := tx.Create(&models.SegmentCursor{Singleton: 1, Position: position}).Error; err != nil {
		return err
	}
	return tx.Create(unsegmented()).Error
}

// changeSegments does nothing if the cursor has left a position: another worker has dealt with those events.
func (s *Service) changeSegments(ctx context.Context, position int64, fn func(*models.Tx) error) error {
	return s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(models.SegmentsLock)
		if cursor, err := models.Find[models.SegmentCursor](tx.Where("position = ?", position)); cursor == nil {
			return err
		}
		return fn(tx)
	})
}

// buildSegment builds the front of one stale segment, and reports whether it did.
func (s *Service) buildSegment(ctx context.Context, settle time.Duration) (bool, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return false, err
	}
	var cursor *models.SegmentCursor
	var next *builtSegment
	err = s.db.Survey(ctx, func(view *gorm.DB) (err error) {
		if cursor, err = models.Find[models.SegmentCursor](view); cursor == nil {
			return err
		}
		next, err = nextSegment(view, now, now.Add(-settle))
		return err
	})
	if next == nil || err != nil {
		return false, err
	}
	stored := false
	err = s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(models.SegmentsLock)
		if outdated, err := next.outdatedSince(tx.DB, cursor.Position); outdated || err != nil {
			return err
		}
		stored = true
		return next.store(tx)
	})
	return stored && err == nil, err
}

// outdatedSince reports whether an event from a position on may be about one of the segment's actions.
// Another worker may have taken the cursor past it, and so no one would mark the segment for it.
func (b *builtSegment) outdatedSince(db *gorm.DB, position int64) (bool, error) {
	if unmoved, err := models.Find[models.SegmentCursor](db.Where("position = ?", position)); unmoved != nil || err != nil {
		return false, err
	}
	trail, _, err := audit.Trail(db, position, trailLimit)
	return len(trail) >= trailLimit || slices.ContainsFunc(trail, func(t audit.Trace) bool {
		return b.FirstID <= t.ActionID && t.ActionID < b.EndID
	}), err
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
