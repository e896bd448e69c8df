package audit

import (
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

// Events of what is said about an action. Each has the text in its payload.
const (
	NoteAdded        Type = "note.added"
	QuestionAsked    Type = "question.asked"
	QuestionAnswered Type = "question.answered"
)

// Notes returns an action's notes, questions and answers, oldest first. The caller decides who may see them.
func (l *Log) Notes(db *gorm.DB, actionID string) ([]Record, error) {
	var rows []models.Event
	err := db.Where("action_id = ? AND (? OR ? OR ?)", actionID, ofType(NoteAdded), ofType(QuestionAsked), ofType(QuestionAnswered)).
		Order("id").Find(&rows).Error
	if len(rows) == 0 {
		return nil, err
	}
	payloads, err := payloadsOf(db, rows)
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(rows))
	for i, row := range rows {
		records[i] = l.decode(row, payloads[row.ID])
	}
	return records, nil
}
