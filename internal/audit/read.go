package audit

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Tampered is the type under which a row that fails its own checks is listed.
const Tampered Type = "tampered"

// Query selects events, oldest first.
type Query struct {
	// ActionID is empty for all events.
	ActionID string
	AfterID  int64
	// Limit must be positive.
	Limit int
	// Payloads asks for each event's payload too.
	Payloads bool
}

// Events lists events. The caller decides who may see them.
func (l *Log) Events(ctx context.Context, query Query) ([]api.Event, error) {
	db := l.db.Read(ctx)
	selection := db.Where("id > ?", query.AfterID).Order("id").Limit(query.Limit)
	if query.ActionID != "" {
		selection = selection.Where("action_id = ?", query.ActionID)
	}
	var rows []models.Event
	err := selection.Find(&rows).Error
	var payloads map[int64]*models.Payload
	if err == nil && query.Payloads {
		payloads, err = payloadsOf(db, rows)
	}
	if err != nil {
		return nil, err
	}
	events := make([]api.Event, len(rows))
	for i, row := range rows {
		events[i] = l.describe(row, payloads[row.ID])
	}
	return events, nil
}

// describe never presents a forged row's content as history.
func (l *Log) describe(row models.Event, payload *models.Payload) api.Event {
	event := api.Event{ID: row.ID, Position: row.Position, Action: row.ActionID, Type: string(Tampered), Details: jsontext.Value("{}")}
	var b body
	if l.checkEvent(row, payload) != nil || json.Unmarshal(row.Body, &b) != nil {
		return event
	}
	event.At, event.Type, event.Actor, event.Details = b.At, string(b.Type), b.Actor, b.Details
	if payload != nil {
		event.Payload = payload.Body
	}
	return event
}

func payloadsOf(db *gorm.DB, events []models.Event) (map[int64]*models.Payload, error) {
	ids := make([]int64, len(events))
	for i, event := range events {
		ids[i] = event.ID
	}
	var rows []*models.Payload
	if err := db.Where("event_id IN ?", ids).Find(&rows).Error; err != nil {
		return nil, err
	}
	payloads := make(map[int64]*models.Payload, len(rows))
	for _, row := range rows {
		payloads[row.EventID] = row
	}
	return payloads, nil
}

// LastID returns the newest event's id, which is a cheap way to tell whether anything has happened.
func (l *Log) LastID(ctx context.Context) (id int64, err error) {
	err = l.db.Read(ctx).Raw("SELECT COALESCE(MAX(id), 0) FROM events").Scan(&id).Error
	return id, err
}
