package audit

import (
	"math"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/models"
)

// ofType relies on a body's being canonical JSON, in which the type comes last.
func ofType(kind Type) clause.Expr {
	ending := []byte(`"type":"` + kind + `"}`)
	return gorm.Expr("substr(body, length(body) - ?) = ?", len(ending)-1, ending)
}

// Since returns the events of a type that are about no action and come after an id, oldest first, without payloads.
func (l *Log) Since(db *gorm.DB, kind Type, afterID int64) ([]Record, error) {
	return l.records(db.Where("action_id = '' AND id > ? AND ?", afterID, ofType(kind)).Order("id"))
}

// Latest returns the newest event of a type about a person or an agent, or nil.
func (l *Log) Latest(db *gorm.DB, kind Type, subject string) (*Record, error) {
	for before := int64(math.MaxInt64); ; {
		found, err := l.records(db.Where("action_id = '' AND id < ? AND ?", before, ofType(kind)).Order("id DESC").Limit(1))
		if len(found) == 0 {
			return nil, err
		}
		if found[0].Details.Subject == subject {
			return &found[0], nil
		}
		before = found[0].ID
	}
}

func (l *Log) records(selection *gorm.DB) ([]Record, error) {
	var rows []models.Event
	err := selection.Find(&rows).Error
	records := make([]Record, len(rows))
	for i, row := range rows {
		records[i] = l.decode(row, nil)
	}
	return records, err
}
