package audit

import (
	"context"
	"math"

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
