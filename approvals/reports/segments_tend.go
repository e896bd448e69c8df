package reports

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// trailSlack is how many events the cursor may trail by, to spare a write on every tick.
const trailSlack = 200

// TendSegments marks the segments in which something has happened, and builds those that have had the time to settle.
func (s *Service) TendSegments(ctx context.Context, settle time.Duration) error {
	for {
		if err := s.markSegments(ctx); err != nil {
			return err
		}
		next, err := s.buildSegment(ctx, settle)
		if next == nil || err != nil {
			return err
		}
		if stored, err := s.storeSegment(ctx, next); !stored {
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
