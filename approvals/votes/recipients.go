package votes

import (
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Recipients says whose business an action is, as it stands.
type Recipients struct{ current Current }

// RecipientsOf takes the action's votes in every revision.
func RecipientsOf(a *models.Action, cast []Cast) Recipients { return Recipients{Of(a, cast)} }

// Groups lists those with a seat on the action, which during review must be open.
func (c Recipients) Groups() []string {
	if c.current.Action.Status == api.StatusPending {
		return c.current.Tally().Wanted
	}
	return c.current.Action.Terms.Requirement.Groups()
}

// Includes reports whether the action is a person's business.
func (c Recipients) Includes(person *models.Person) bool {
	s, a := c.current, c.current.Action
	switch {
	case a.Status == api.StatusPending:
		return s.Permits(person, api.Approve) == nil
	case (a.Status == api.StatusUnknown || (a.Attention && !a.Reviewed())) && person.Has(models.RoleAdmin):
		return true
	case !a.Reviewed() && !a.WasUnknown && !a.Attention:
		return false // An agent's routine work is no news to its owner.
	}
	voted := slices.ContainsFunc(s.Votes, func(v Cast) bool { return v.PersonID == person.ID })
	return len(person.Roles) > 0 && (voted || s.Reviewer(person).Requester)
}
