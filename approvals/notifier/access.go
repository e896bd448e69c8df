package notifier

import (
	"context"
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Two kinds of mail are about no action, and go by the policy's first e-mail channel whatever its routes say.

const changeOccasion = "change %d"

// tellAdmins returns a mail to every admin if the event is a change to access on the command line, after set-up.
func (n *Notifier) tellAdmins(ctx context.Context, settings policy.Notifications, record audit.Record) (deliveries []models.Delivery, err error) {
	channel := settings.MailChannel()
	if channel == "" || describe.OperatorChange(record) == "" {
		return nil, nil
	}
	setUpEnded, err := n.directory.SetUpEnded(ctx)
	if setUpEnded == 0 || record.ID < setUpEnded {
		return nil, err
	}
	people, err := n.directory.People(ctx, auth.Operator())
	for _, person := range people {
		// An admin who has just been disabled must hear of that too.
		if slices.Contains(person.Roles, models.RoleAdmin) && (person.DisabledAt == 0 || person.Email == record.Details.Subject) {
			deliveries = append(deliveries, models.Delivery{
				Channel: channel, Recipient: person.Email, Lane: channel + " changes " + person.Email,
				Occasion: fmt.Sprintf(changeOccasion, record.ID), Event: calls.OperatorChange,
			})
		}
	}
	return deliveries, err
}

// changesMessage words what tellAdmins queued.
func (n *Notifier) changesMessage(ctx context.Context, due []models.Delivery) (message notify.Message, err error) {
	for _, d := range due {
		var id int64
		if _, err := fmt.Sscanf(d.Occasion, changeOccasion, &id); err != nil {
			return message, err
		}
		record, err := n.audit.Record(n.db.Read(ctx), id)
		if err != nil {
			return message, err
		}
		if record != nil {
			message.OperatorChanges = append(message.OperatorChanges, notify.OperatorChange{At: record.At, Text: describe.OperatorChange(*record)})
		}
	}
	return message, nil
}

// linkMessage makes a person's link for one attempt, which ends any link before it. Only the newest delivery is live, and none if the person has changed.
func (n *Notifier) linkMessage(ctx context.Context, due []models.Delivery) (live []models.Delivery, message notify.Message, err error) {
	live = due[len(due)-1:]
	message.Invitation, err = n.directory.HandOver(ctx, auth.Caller{}, live[0].Handover())
	if api.ProblemCodeOf(err) != "" {
		return nil, message, nil
	}
	message.InvitationLasts = auth.InvitationLifetime
	return live, message, err
}
