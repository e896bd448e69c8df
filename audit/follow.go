package audit

import (
	"context"
	"math"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

// From returns sealed events in order, from a position on, without their payloads.
// Positions have no gaps and commit in order, so a reader that keeps its place misses nothing.
func (l *Log) From(ctx context.Context, position int64, limit int) ([]Record, error) {
	var rows []models.Event
	err := l.db.Read(ctx).Where("position >= ?", position).Order("position").Limit(limit).Find(&rows).Error
	records := make([]Record, len(rows))
	for i, row := range rows {
		records[i] = l.decode(row, nil)
	}
	return records, err
}

// LastPublication returns the position of the event that published the policy in force, or nil until it is sealed.
func (l *Log) LastPublication(ctx context.Context) (position *int64, err error) {
	for before := int64(math.MaxInt64); ; {
		var batch []models.Event
		err := l.db.Read(ctx).Where("action_id = '' AND id < ?", before).Order("id DESC").Limit(batchSize).Find(&batch).Error
		if len(batch) == 0 {
			return nil, err
		}
		for _, row := range batch {
			if Type(l.decode(row, nil).Type) == PolicyPublished {
				return row.Position, nil
			}
			before = row.ID
		}
	}
}

// Trace says that something happened to an action, or else to the deployment, and not what.
type Trace struct {
	ID       int64
	ActionID string
	// Position is nil until the event is sealed.
	Position *int64
}

// End returns the position that the next event to be sealed will get.
func End(db *gorm.DB) (position int64, err error) {
	err = db.Raw("SELECT COALESCE(MAX(position) + 1, 0) FROM events WHERE position IS NOT NULL").Scan(&position).Error
	return position, err
}

// Trail returns every change that a reader who has got as far as a position may have missed: the events
// from there on, and those that are not yet sealed. With limit traces or more, there may be others.
// The reader's next position is returned too.
func Trail(db *gorm.DB, position int64, limit int) (trail []Trace, next int64, err error) {
	// In one statement, no event can slip from one half to the other.
	err = db.Raw(`SELECT * FROM (SELECT id, action_id, position FROM events WHERE position >= ? ORDER BY position LIMIT ?) AS sealed
		UNION ALL SELECT * FROM (SELECT id, action_id, position FROM events WHERE position IS NULL ORDER BY id LIMIT ?) AS unsealed`,
		position, limit, limit).Scan(&trail).Error
	for _, trace := range trail {
		if trace.Position != nil {
			position = max(position, *trace.Position+1)
		}
	}
	return trail, position, err
}

// UnsealedSince returns when the oldest event that awaits the sealer was written, or zero if there is none.
// An event that cannot be read will never be sealed, and counts as older than any other.
func (l *Log) UnsealedSince(ctx context.Context) (models.Instant, error) {
	oldest, err := models.Find[models.Event](unsealed(l.db.Read(ctx), 0))
	if oldest == nil {
		return 0, err
	}
	since := models.Instant(1)
	if b := (body{}); json.Unmarshal(oldest.Body, &b) == nil {
		since = max(since, models.InstantOf(b.At))
	}
	return since, nil
}
