package notifier

import (
	"strconv"
	"time"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

// addressNewPasskeys returns an alert to the owner of each passkey that the records add. No route's filter holds it back.
func addressNewPasskeys(settings policy.Notifications, records []audit.Record) (deliveries []models.Delivery) {
	channel := settings.MailChannel()
	for _, record := range records {
		if channel != "" && audit.Type(record.Type) == audit.PasskeyAdded {
			owner := record.Details.Subject
			deliveries = append(deliveries, models.Delivery{
				Event: models.PasskeyMail, Occasion: strconv.FormatInt(record.ID, 10),
				Channel: channel, Recipient: owner, Lane: channel + " " + owner + " passkeys",
			})
		}
	}
	return deliveries
}

// wordNewPasskeys leaves out the labels, which whoever added the passkeys chose.
// It drops the deliveries if their channel no longer sends mail.
func wordNewPasskeys(channel policy.Channel, due []models.Delivery) (live []models.Delivery, message notify.Message) {
	if channel.Email == nil {
		return nil, message
	}
	for _, d := range due {
		message.Alerts = append(message.Alerts, "A passkey was added to your account at about "+d.CreatedAt.Time().UTC().Format(time.RFC822)+
			". If that was not you, remove it under Account, change your password, and tell an admin.")
	}
	return due, message
}
