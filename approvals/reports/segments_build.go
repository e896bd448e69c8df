package reports

import (
	"errors"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/sieve"
	"github.com/twokey/twokey/models"
)

const storeBatch = 256

// builtSegment is a segment with all that is derived from it, to take the place of the front of a stale one.
type builtSegment struct {
	models.Segment
	replaces models.Segment
	totals   []models.SegmentTotal
	reviews  reviewFigures
	sieve    []models.SegmentSieve
}

// deriveSegment takes texts only as they are stored, and so masked. Erasure has an event, and so reaches the sieve too.
func deriveSegment(view *gorm.DB, stale models.Segment, endID string, now models.Instant) (*builtSegment, error) {
	b := &builtSegment{Segment: models.Segment{FirstID: stale.FirstID, EndID: endID, BuiltAt: now}, replaces: stale}
	rowsOf := func(table, id string) *gorm.DB {
		return view.Table(table).Where(id+" >= ? AND "+id+" < ?", b.FirstID, b.EndID)
	}
	var texts, labels, audiences, voters []string
	err := errors.Join(
		rowsOf("actions", "id").Select(sumsOfActions+", MIN(amount_minor) AS least_amount, MAX(amount_minor) AS most_amount, currency, status, tool, agent").
			Group("currency, status, tool, agent").Scan(&b.totals).Error,
		eachReview(rowsOf("actions", "id"), b.reviews.add),
		rowsOf("actions", "id").Pluck("search_text", &texts).Error,
		rowsOf("action_targets", "action_id").Pluck("label", &labels).Error,
		rowsOf("viewers", "action_id").Pluck("audience", &audiences).Error,
		rowsOf("votes", "action_id").Pluck("person_id", &voters).Error,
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
	return tx.CreateInBatches(b.sieve, storeBatch).Error
}
