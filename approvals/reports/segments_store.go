package reports

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

const storeBatch = 256

// storeSegment reports false if the segment has to be built again.
func (s *Service) storeSegment(ctx context.Context, b *builtSegment) (stored bool, err error) {
	err = s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(models.SegmentsLock)
		if outdated, err := b.outdated(tx.DB); outdated || err != nil {
			return err
		}
		stored = true
		return b.store(tx)
	})
	return stored && err == nil, err
}

// outdated reports whether an event since the segment was read may be about one of its actions.
// Another worker may have taken the cursor past it, and so no one would mark the segment for it.
func (b *builtSegment) outdated(db *gorm.DB) (bool, error) {
	if unmoved, err := models.Find[models.SegmentCursor](db.Where("position = ?", b.position)); unmoved != nil || err != nil {
		return false, err
	}
	trail, _, err := audit.Trail(db, b.position, trailLimit)
	return len(trail) >= trailLimit || slices.ContainsFunc(trail, func(t audit.Trace) bool {
		return b.FirstID <= t.ActionID && t.ActionID < b.EndID
	}), err
}

// store does nothing if another worker was first.
func (b *builtSegment) store(tx *models.Tx) error {
	removed := tx.Exec("DELETE FROM segments WHERE first_id = ? AND end_id = ? AND stale", b.replaces.FirstID, b.replaces.EndID)
	if removed.RowsAffected == 0 {
		return removed.Error
	}
	parts := segments{b.Segment}
	if b.EndID < b.replaces.EndID {
		parts = append(parts, models.Segment{FirstID: b.EndID, EndID: b.replaces.EndID, Stale: true})
	}
	if err := tx.Create(parts).Error; err != nil || b.Size == 0 {
		return err
	}
	if err := tx.CreateInBatches(b.totals, storeBatch).Error; err != nil {
		return err
	}
	if err := tx.Create(&models.SegmentReview{Segment: b.FirstID, Figures: canon.Marshal(b.reviews)}).Error; err != nil {
		return err
	}
	if err := b.votes.store(tx, b.FirstID); err != nil {
		return err
	}
	return tx.CreateInBatches(b.sieve, storeBatch).Error
}
