package approvals

import (
	"context"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Concern says whose business an action is, as it stands.
type Concern struct{ standing standing }

// ConcernOf reads the action's votes, if it can have any.
func (s *Service) ConcernOf(ctx context.Context, a *models.Action) (_ Concern, err error) {
	var votes []CastVote
	if a.Reviewed() {
		votes, err = s.castVotes(s.db.Read(ctx), a.ID)
	}
	return Concern{standingOf(a, votes)}, err
}

// Groups lists those with a seat on the action, which during review must be open.
func (c Concern) Groups() []string {
	if c.standing.action.Status == api.StatusPending {
		return c.standing.tally().Wanted
	}
	return c.standing.action.Terms.Requirement.Groups()
}

// Includes reports whether the action is a person's business.
func (c Concern) Includes(person *models.Person) bool {
	s, a := c.standing, c.standing.action
	switch {
	case a.Status == api.StatusPending:
		return s.permits(person, api.Approve) == nil
	case (a.Status == api.StatusUnknown || (a.Attention && !a.Reviewed())) && person.Has(models.RoleAdmin):
		return true
	case !a.Reviewed() && !a.WasUnknown && !a.Attention:
		return false // An agent's routine work is no news to its owner.
	}
	voted := slices.ContainsFunc(s.votes, func(v CastVote) bool { return v.PersonID == person.ID })
	return len(person.Roles) > 0 && (voted || s.reviewer(person).Requester)
}

// FellThrough reports whether the action ended in a way that no one chose, after people
// had approved it or its agent had been told that it succeeded.
func FellThrough(a *models.Action) bool {
	return slices.Contains(mishaps, a.Status) && (a.Attention || (a.DecidedAt != 0 && a.WasUnknown))
}

// Notice is Explanation for a message, in which a warning comes first since the text may be cut short.
func Notice(a *models.Action) string {
	return strings.TrimSpace(restoreWarning(a) + " " + Explanation(a))
}
