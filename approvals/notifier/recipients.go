package notifier

import (
	"context"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// address returns a delivery for everyone whom the routes would tell the news now.
func (n *Notifier) address(ctx context.Context, settings policy.Notifications, all []news) (deliveries []models.Delivery, err error) {
	if len(all) == 0 {
		return nil, nil
	}
	var people []*models.Person
	if err := n.db.Read(ctx).Where("disabled_at = 0").Order("email").Find(&people).Error; err != nil {
		return nil, err
	}
	for _, told := range all {
		involved, err := n.store.Recipients(ctx, told.action)
		if err != nil {
			return nil, err
		}
		for _, route := range settings.Routes {
			deliveries = append(deliveries, told.along(route, involved, people)...)
		}
	}
	return deliveries, nil
}

func (told news) along(route policy.Route, involved votes.Recipients, people []*models.Person) []models.Delivery {
	a := told.action
	event, taken := route.Takes(told.event)
	if !taken || !route.Covers(a.Tool, a.Agent, involved.Groups()) {
		return nil
	}
	return lists.Map(recipients(route, involved, people), func(recipient string) models.Delivery {
		return models.Delivery{
			Channel: route.Channel.Name, Recipient: recipient, Lane: route.Channel.Name + " " + recipient, Occasion: told.occasion,
			Event: event, ActionID: a.ID, ActionStatus: a.Status, Revision: a.Revision,
		}
	})
}

// recipients never has an address that only an agent vouches for: each is an account's or the policy's.
func recipients(route policy.Route, involved votes.Recipients, people []*models.Person) (addresses []string) {
	if route.Channel.Email == nil {
		return []string{""}
	}
	if len(route.To) > 0 {
		return route.To
	}
	for _, person := range people {
		if route.Includes(person.Groups) && involved.Includes(person) {
			addresses = append(addresses, person.Email)
		}
	}
	return addresses
}
