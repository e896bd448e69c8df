package notifier

import (
	"context"
	"slices"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

// addressAlerts returns a mail to every admin for each alert among the records. It goes
// by the policy's mail channel, and no route's filter holds it back.
func (n *Notifier) addressAlerts(ctx context.Context, settings policy.Notifications, records []audit.Record) (deliveries []models.Delivery, err error) {
	channel := settings.MailChannel()
	for _, record := range records {
		if channel == "" || audit.Type(record.Type) != audit.AdminsAlerted {
			continue
		}
		admins, err := n.admins(ctx)
		if err != nil {
			return nil, err
		}
		for _, admin := range admins {
			d := audit.AlertDelivery(record.ID)
			d.Channel, d.Recipient = channel, admin
			d.Lane = d.Channel + " " + admin + " alerts" // Alerts join no digest of actions.
			deliveries = append(deliveries, d)
		}
	}
	return deliveries, nil
}

// wordAlerts drops the deliveries if their recipient is no longer an admin, or their channel no longer sends mail.
func (n *Notifier) wordAlerts(ctx context.Context, channel policy.Channel, due []models.Delivery) (live []models.Delivery, message notify.Message, err error) {
	admins, err := n.admins(ctx)
	if channel.Email == nil || !slices.Contains(admins, due[0].Recipient) {
		return nil, message, err
	}
	alerts, err := n.audit.AlertsOf(ctx, due)
	if len(alerts) == 0 {
		return nil, message, err
	}
	for _, alert := range alerts {
		message.Alerts = append(message.Alerts, alert.Text)
	}
	return due, message, err
}

func (n *Notifier) admins(ctx context.Context) (addresses []string, err error) {
	var people []*models.Person
	err = n.db.Read(ctx).Order("email").Find(&people).Error
	for _, person := range people {
		if person.Has(models.RoleAdmin) {
			addresses = append(addresses, person.Email)
		}
	}
	return addresses, err
}
