package approvals

import (
	"context"
	"slices"

	"github.com/twokey/twokey/api"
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
		var votes []CastVote
		if told.action.Reviewed() {
			if votes, err = n.castVotes(n.db.Read(ctx), told.action.ID); err != nil {
				return nil, err
			}
		}
		for _, route := range settings.Routes {
			deliveries = append(deliveries, told.along(route, standingOf(told.action, votes), people)...)
		}
	}
	return deliveries, nil
}

func (told news) along(route policy.Route, s standing, people []*models.Person) []models.Delivery {
	a := told.action
	groups := a.Terms.Requirement.Groups()
	if a.Status == api.StatusPending {
		groups = s.tally().Wanted
	}
	event, taken := route.Takes(told.event)
	if !taken || !route.Covers(a.Tool, a.Agent, groups) {
		return nil
	}
	return mapSlice(s.recipients(route, people), func(recipient string) models.Delivery {
		return models.Delivery{
			Channel: route.Channel.Name, Recipient: recipient, Lane: route.Channel.Name + " " + recipient, Occasion: told.occasion,
			Event: event, ActionID: a.ID, ActionStatus: a.Status, Revision: a.Revision,
		}
	})
}

// recipients never has an address that only an agent vouches for: each is an account's or the policy's.
func (s standing) recipients(route policy.Route, people []*models.Person) (addresses []string) {
	if route.Channel.Email == nil {
		return []string{""}
	}
	if len(route.To) > 0 {
		return route.To
	}
	for _, person := range people {
		if route.Includes(person.Groups) && s.concerns(person) {
			addresses = append(addresses, person.Email)
		}
	}
	return addresses
}

// concerns reports whether the action, as it stands, is a person's business.
func (s standing) concerns(person *models.Person) bool {
	a := s.action
	switch {
	case a.Status == api.StatusPending:
		return s.permits(person, api.Approve) == nil
	case a.Status == api.StatusUnknown && person.Has(models.RoleAdmin):
		return true
	case !a.Reviewed() && !a.WasUnknown && a.Status != api.StatusUnknown:
		return false // An agent's routine work is no news to its owner.
	}
	voted := slices.ContainsFunc(s.votes, func(v CastVote) bool { return v.PersonID == person.ID })
	return len(person.Roles) > 0 && (voted || s.reviewer(person).Requester)
}
