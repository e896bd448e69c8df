package votes

import (
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// mayVote reports whether the person has the standing to vote on the action at all. Each check of a request lists its deciders afresh.
func (s Current) mayVote(person *models.Person) bool {
	if s.Action.IsRequest() {
		return person.DisabledAt == 0 && slices.Contains(s.Action.Terms.Deciders, person.Email)
	}
	return person.Has(models.RoleReviewer)
}

// whyNotDecider is for a person who may not vote on a request.
func (s Current) whyNotDecider(person *models.Person) error {
	switch a := s.Action; {
	case person.AskedFor(a):
		return api.Problemf(api.ProblemSelfApproval, "You asked for this, so someone else must approve it.")
	case slices.ContainsFunc(a.Terms.Barred, person.KnownAs):
		return api.Problemf(api.ProblemSelfApproval, "This is about you, or involves an unconfirmed account whose link you saw. Someone else must decide it.")
	case person.HeldByAny(a.Terms.Barred):
		return api.Problemf(api.ProblemSelfApproval, "Someone else must decide this. %s", untilConfirmed(person))
	}
	return api.Problemf(api.ProblemNotEligible, "Only %s who has signed in can decide this.", s.Action.Terms.Requirement.Groups()[0])
}

// CollectWithin is how long after a request has succeeded its link or key can be collected.
const CollectWithin = 72 * time.Hour

// RequireCollectable says why the caller cannot collect a link or key from the action.
func RequireCollectable(caller auth.Caller, a *models.Action, now models.Instant) error {
	switch {
	case !a.IsRequest() || !caller.Person.Has(models.RoleAdmin) || caller.Person.Email != a.OnBehalfOf:
		return api.Problemf(api.ProblemForbidden, "Only the admin who asked for a link or key can collect it.")
	case a.Status != api.StatusSucceeded || a.Terms.Handover == nil:
		return api.Problemf(api.ProblemInvalidRequest, "There is nothing to collect. A link or key is shown once, after its request has succeeded.")
	case a.RestoredAt != 0:
		return api.Problemf(api.ProblemInvalidRequest, "The database has been restored from a backup since, so ask again.")
	case now >= a.FinishedAt.Add(CollectWithin):
		return api.Problemf(api.ProblemInvalidRequest, "It was not collected within %.0f hours, so ask again.", CollectWithin.Hours())
	}
	return nil
}
