package audit

import (
	"context"
	"math"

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
	return l.list(db, selection, query.Payloads)
}

// Timeline lists an action's latest events, oldest first. Anyone with a credential can have
// votes refused at will, so refusals have a limit of their own, and never crowd out the rest.
func (l *Log) Timeline(ctx context.Context, actionID string, limit, refusals int, payloads bool) ([]api.Event, error) {
	db := l.db.Read(ctx)
	latest := func(condition string, most int) *gorm.DB {
		return db.Model(&models.Event{}).Select("id").Where("action_id = ?", actionID).Where(condition, ofType(VoteRefused)).Order("id DESC").Limit(most)
	}
	ids := gorm.Expr("SELECT id FROM (?) AS others UNION ALL SELECT id FROM (?) AS refusals", latest("NOT (?)", limit), latest("?", refusals))
	return l.list(db, db.Where("id IN (?)", ids).Order("id"), payloads)
}

func (l *Log) list(db, selection *gorm.DB, withPayloads bool) ([]api.Event, error) {
	var rows []models.Event
	err := selection.Find(&rows).Error
	var payloads map[int64]*models.Payload
	if err == nil && withPayloads {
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
	b, err := l.openEvent(row, payload)
	if err != nil {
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

// Record is an event with its parts decoded. One that fails its own checks has the type Tampered, and no parts.
type Record struct {
	api.Event
	Details Details
	Payload Payload
	// PayloadGone is true if the event names a payload that is no longer stored.
	PayloadGone bool
}

// Walk visits the events of some actions, oldest first, a batch at a time. The caller decides who may see them.
func (l *Log) Walk(view *gorm.DB, actionIDs []string, visit func(Record) error) error {
	decode := func(row models.Event, payload *models.Payload) error { return visit(l.decode(row, payload)) }
	return eachEvent(view, decode, "action_id IN ?", actionIDs)
}

// eachEvent visits the events that meet a condition in the order of their ids, each with its payload or nil.
func eachEvent(view *gorm.DB, visit func(models.Event, *models.Payload) error, condition string, args ...any) error {
	from := "FROM events WHERE " + condition + " AND id > ? ORDER BY id LIMIT ?"
	for after := int64(math.MinInt64); ; {
		batch, err := models.Rows[models.Event](view, from, append(args, after, batchSize)...)
		if err != nil {
			return err
		}
		payloads, err := payloadsOf(view, batch)
		if err != nil {
			return err
		}
		for _, row := range batch {
			if err := visit(row, payloads[row.ID]); err != nil {
				return err
			}
			after = row.ID
		}
		if len(batch) < batchSize {
			return nil
		}
	}
}

func (l *Log) decode(row models.Event, payload *models.Payload) Record {
	record := Record{Event: api.Event{ID: row.ID, Position: row.Position, Action: row.ActionID, Type: string(Tampered)}}
	b, err := l.openEvent(row, payload)
	if err == nil {
		err = json.Unmarshal(b.Details, &record.Details)
	}
	if err == nil && payload != nil {
		err = json.Unmarshal(payload.Body, &record.Payload)
	}
	if err != nil {
		return Record{Event: record.Event}
	}
	record.At, record.Type, record.Actor, record.Event.Details = b.At, string(b.Type), b.Actor, b.Details
	record.PayloadGone = b.Payload != "" && payload == nil
	return record
}

// From returns sealed events in order, from a position on, without their payloads.
// Positions have no gaps and commit in order, so a reader that keeps its place misses nothing.
func (l *Log) From(ctx context.Context, position int64, limit int) ([]Record, error) {
	return l.records(l.db.Read(ctx).Where("position >= ?", position).Order("position").Limit(limit))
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
