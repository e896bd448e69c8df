package models

import (
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
)

// DeliveryState says how far a notification has come.
type DeliveryState string

// The states.
const (
	DeliveryQueued DeliveryState = "queued"
	DeliverySent   DeliveryState = "sent"
	DeliveryFailed DeliveryState = "failed"
)

// AdminAlert is the event of a delivery that is about no action. Its occasion is the id of an audit event.
const AdminAlert calls.Event = "admin_alert"

// PasskeyMail is the event of a delivery that tells a person of a new passkey on their account.
const PasskeyMail calls.Event = "passkey_added"

// CheckpointNotice is the event of a delivery that carries the audit log's checkpoint. Its occasion names a period.
const CheckpointNotice calls.Event = "checkpoint"

// LinkMail is the event of a delivery that takes a person their invitation or reset link.
const LinkMail calls.Event = "link"

// Delivery is one notification to one recipient. It holds nothing that an agent or a tool wrote.
type Delivery struct {
	ID      string
	Channel string
	// Recipient is an e-mail address, or empty for a channel that has only one.
	Recipient string
	Lane      string
	// Occasion names what is told. A lane is told of it once.
	Occasion string

	// These are empty for a test. The news is old once the action has another status or revision.
	Event        calls.Event
	ActionID     string
	ActionStatus api.Status
	Revision     int

	State    DeliveryState
	Attempts int
	// Fault is why the last attempt failed.
	Fault     string
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	DueAt     Instant
	TriedAt   Instant
}

// IsTest reports whether an admin asked for the delivery.
func (d Delivery) IsTest() bool { return d.Event == "" }

// LinkDelivery returns the mail that takes a person their link, which is not made until it is sent. nonce tells it from any other.
func LinkDelivery(channel string, h Handover, nonce string) Delivery {
	return Delivery{Channel: channel, Recipient: h.Subject, Lane: channel + " link " + h.Subject, Occasion: h.Mark + " " + nonce, Event: LinkMail}
}

// Handover returns what LinkDelivery was given.
func (d Delivery) Handover() Handover {
	mark, _, _ := strings.Cut(d.Occasion, " ")
	return Handover{Secret: SecretLink, Subject: d.Recipient, Mark: mark}
}

// Lane is the way to one recipient. Its lease covers all the deliveries that wait in it.
type Lane struct {
	Name  string `gorm:"primaryKey"`
	Lease string
	// BusyUntil is the end of the lease, or of the rest after a message.
	BusyUntil Instant
}

// Reminder says that a revision has been reported as about to expire.
type Reminder struct {
	ActionID string `gorm:"primaryKey"`
	Revision int    `gorm:"primaryKey;autoIncrement:false"`
}

// SlackMessage is the Slack app's message about an action. It holds nothing that an agent or a tool wrote.
type SlackMessage struct {
	ActionID string `gorm:"primaryKey"`
	// Channel and Stamp are how Slack knows the message.
	Channel, Stamp string
	// Status is the action's as the message has it, and Shown a digest of the message.
	Status api.Status
	Shown  string
	// Asked holds the Slack users who are awaited, and have been told so.
	Asked []string `gorm:"serializer:canon"`
}

// NotificationCursor is the position of the first audit event that has not been
// turned into deliveries. There is one while the policy has routes or mail, and else none.
type NotificationCursor struct {
	Singleton int `gorm:"primaryKey;autoIncrement:false"`
	Position  int64
}

// QueueDeliveries stores deliveries, less any whose lane already has that occasion. Their ids keep their order.
func (tx *Tx) QueueDeliveries(deliveries []Delivery) error {
	now, err := tx.Now()
	if err != nil || len(deliveries) == 0 {
		return err
	}
	for i := range deliveries {
		d := &deliveries[i]
		d.ID, d.State, d.CreatedAt, d.DueAt = NewID("msg", now+Instant(i)), DeliveryQueued, now, now
	}
	var b Batch
	Insert(&b, "ON CONFLICT DO NOTHING", deliveries...)
	return tx.Send(&b)
}
