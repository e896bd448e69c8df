package notifier

import (
	"strings"
	"time"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

// passkeyLane ends the name of the lane in which a person is alerted to new passkeys on their own account.
const passkeyLane = " passkeys"

// addressNewPasskeys returns an alert to the owner of each passkey that the records add. No route's filter holds it back.
func addressNewPasskeys(settings policy.Notifications, records []audit.Record) (deliveries []models.Delivery) {
	channel := settings.MailChannel()
	for _, record := range records {
		if channel != "" && audit.Type(record.Type) == audit.PasskeyAdded {
			d := audit.AlertDelivery(record.ID)
			d.Channel, d.Recipient = channel, record.Details.Subject
			d.Lane = d.Channel + " " + d.Recipient + passkeyLane
			deliveries = append(deliveries, d)
		}
	}
	return deliveries
}

func isOfNewPasskey(d models.Delivery) bool { return strings.HasSuffix(d.Lane, passkeyLane) }

// wordNewPasskeys leaves out the labels, which whoever added the passkeys chose.
func wordNewPasskeys(due []models.Delivery) (message notify.Message) {
	for _, d := range due {
		message.Alerts = append(message.Alerts, "A passkey was added to your account at about "+d.CreatedAt.Time().UTC().Format(time.RFC822)+
			". If that was not you, remove it under Account, change your password, and tell an admin.")
	}
	return message
}
