package audit

import (
	"context"
	"strconv"
	"time"

	"github.com/twokey/twokey/models"
)

const (
	// alertRest is how long the admins hear nothing more of a topic.
	alertRest = 24 * time.Hour
	// alertsShownFor and maxAlertsShown bound what the console lists.
	alertsShownFor = 7 * 24 * time.Hour
	maxAlertsShown = 20
)

// TellAdmins raises an alert in the caller's transaction. It is logged, listed on the admin overview, and mailed to
// every admin where mail is set up. The text is a few plain sentences, with no secret in them.
// Alerts that share a topic are raised at most once a day. One with an empty topic is always raised.
func (l *Log) TellAdmins(tx *models.Tx, topic, text string) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	lane := "console " + topic
	if topic != "" {
		tx.Lock("alerts")
		recent, err := models.Find[models.Delivery](tx.Where("lane = ? AND tried_at > ?", lane, now.Add(-alertRest)))
		if recent != nil || err != nil {
			return err
		}
	}
	event := l.Encode(Entry{Type: AdminsAlerted, Actor: System, Details: Details{Code: topic}, Payload: &Payload{Text: text}}, now)
	var b models.Batch
	b.InsertEvents(event)
	if err := tx.Send(&b); err != nil {
		return err
	}
	var id int64
	if err := tx.Raw("SELECT id FROM events WHERE position IS NULL AND seal = ?", event.Seal).Scan(&id).Error; err != nil {
		return err
	}
	// The console is a channel with no name, on which a delivery arrives at once.
	shown := AlertDelivery(id)
	shown.ID, shown.Lane, shown.State = models.NewID("msg", now), lane, models.DeliverySent
	shown.CreatedAt, shown.TriedAt = now, now
	return tx.Create(&shown).Error
}

// AlertDelivery returns a delivery of the alert that an event raised, without its recipient.
func AlertDelivery(eventID int64) models.Delivery {
	return models.Delivery{Event: models.AdminAlert, Occasion: strconv.FormatInt(eventID, 10)}
}

// Alert is something that the admins were told.
type Alert struct {
	At   time.Time
	Text string
}

// AlertsOf returns the alerts that deliveries carry, oldest first. It leaves out an event that fails its own checks.
func (l *Log) AlertsOf(ctx context.Context, deliveries []models.Delivery) (alerts []Alert, err error) {
	ids := make([]int64, len(deliveries))
	for i, d := range deliveries {
		if ids[i], err = strconv.ParseInt(d.Occasion, 10, 64); err != nil {
			return nil, err
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	db := l.db.Read(ctx)
	var rows []models.Event
	if err := db.Where("id IN ?", ids).Order("id").Find(&rows).Error; err != nil {
		return nil, err
	}
	payloads, err := payloadsOf(db, rows)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if record := l.decode(row, payloads[row.ID]); Type(record.Type) == AdminsAlerted {
			alerts = append(alerts, Alert{At: record.At, Text: record.Payload.Text})
		}
	}
	return alerts, nil
}

// RecentAlerts returns the last week's latest alerts, oldest first. The caller decides who may see them.
func (l *Log) RecentAlerts(ctx context.Context) ([]Alert, error) {
	now, err := l.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	var shown []models.Delivery
	err = l.db.Read(ctx).Where("channel = '' AND tried_at > ?", now.Add(-alertsShownFor)).
		Order("tried_at DESC").Limit(maxAlertsShown).Find(&shown).Error
	if err != nil {
		return nil, err
	}
	return l.AlertsOf(ctx, shown)
}
