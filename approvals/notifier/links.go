package notifier

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

// wordLink makes a person's link for one attempt, which ends any link before it. It keeps only
// the newest delivery, and drops that too if the person has changed, or the channel no longer sends mail.
func (n *Notifier) wordLink(ctx context.Context, channel policy.Channel, due []models.Delivery) (live []models.Delivery, message notify.Message, err error) {
	if channel.Email == nil {
		return nil, message, nil
	}
	live, message.InvitationLasts = due[len(due)-1:], auth.InvitationLifetime
	message.Invitation, err = n.directory.HandOver(ctx, auth.Caller{}, live[0].Handover())
	if api.ProblemCodeOf(err) != "" {
		return nil, message, nil //nolint:nilerr // The refusal is the answer: there is nothing to send.
	}
	return live, message, err
}
