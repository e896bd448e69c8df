package votes

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// ErrAgentVote refuses an agent anything that only a voter may do.
var ErrAgentVote = api.Problemf(api.ProblemForbidden, "An agent can never vote.")

// RequirePending tells a voter who came too late what was decided, and by whom.
func (s Current) RequirePending() error {
	if s.Action.Status == api.StatusPending {
		return nil
	}
	text := "The action is not waiting for review: it " + words.Predicate(s.Action) + "."
	if s.Action.Status != api.StatusRejected && s.Action.ApprovedAt != 0 && s.RecordedTally().Met {
		names := lists.Map(s.countedApprovals(), func(vote Cast) string { return vote.Voter.Label() })
		text += " Approval came from " + words.Join(names, "and") + "."
	}
	return api.Problemf(api.ProblemNotPending, "%s", text)
}

// Permits says why a person may not cast a vote, in words fit for a disabled button.
func (s Current) Permits(person *models.Person, vote api.Vote) error {
	if person == nil {
		return ErrAgentVote
	}
	requirement, reviewer := s.Requirement(), s.Reviewer(person)
	err := requirement.CheckApproval(s.Approvers(), reviewer)
	switch {
	case s.Action.IsRequest() && !s.mayVote(person):
		return s.whyNotDecider(person)
	case vote == api.Approve && errors.Is(err, dualcontrol.ErrSelfApproval):
		if person.AskedFor(s.Action) {
			return api.Problemf(api.ProblemSelfApproval, "You asked for this, so someone else must approve it.")
		}
		if !s.isRequester(person) {
			return api.Problemf(api.ProblemSelfApproval, "%s They may not approve this, as its requester.", untilConfirmed(person))
		}
		return api.Problemf(api.ProblemSelfApproval, "You own this agent, so someone else must approve it.")
	case !s.mayVote(person):
		return api.Problemf(api.ProblemNotEligible, "Voting needs the reviewer role.")
	case !requirement.Eligible(reviewer):
		return s.whyNotEligible(person)
	case vote == api.Approve && s.otherAccount(s.Votes, person) != nil:
		return whyNotApart(person, s.otherAccount(s.Votes, person))
	case vote == api.Reject || err == nil:
		return nil
	case errors.Is(err, dualcontrol.ErrNotTheirTurn):
		return api.Problemf(api.ProblemNoOpenSeat, "It is not your turn yet; %s is next.", s.whoIsNext(person))
	case errors.Is(err, dualcontrol.ErrAlreadyApproved) && s.Tally().NeedsSecond:
		return api.Problemf(api.ProblemNoOpenSeat, "You edited this, so someone else must approve it too.")
	case errors.Is(err, dualcontrol.ErrAlreadyApproved):
		return api.Problemf(api.ProblemNoOpenSeat, "You have approved; %s is next.", s.whoIsNext(person))
	}
	return api.Problemf(api.ProblemNoOpenSeat, "Your seat is taken; %s is next.", s.whoIsNext(person))
}

// whoIsNext is for a person who is not.
func (s Current) whoIsNext(person *models.Person) string {
	return cmp.Or(words.Groups(slices.DeleteFunc(s.Tally().Wanted, person.KnownAs), "or"), s.Requirement().NextEscalation().To, "no one")
}

func (s Current) whyNotEligible(person *models.Person) error {
	requirement := s.Requirement()
	for _, rule := range requirement.Rules {
		if escalation := rule.Escalation; slices.Contains(person.Groups, escalation.To) {
			return api.Problemf(api.ProblemNotEligible, "This escalates to %s once it has waited for %s. Until then you cannot vote on it.",
				escalation.To, policy.Span(escalation.After()))
		}
	}
	return api.Problemf(api.ProblemNotEligible, "Only %s can vote on this.", words.Groups(requirement.EveryGroup(), "or"))
}

// whyNotApart is for a person who may be the same human as an approver.
func whyNotApart(person, approver *models.Person) error {
	if slices.ContainsFunc(person.Addresses(), approver.KnownAs) {
		return api.Problemf(api.ProblemNoOpenSeat, "Another account with your address has approved, so someone else must.")
	}
	unconfirmed := person
	if len(person.LinkSeenBy) == 0 {
		unconfirmed = approver
	}
	return api.Problemf(api.ProblemNoOpenSeat, "%s has approved, and you two cannot be told apart yet. %s", approver.Email, untilConfirmed(unconfirmed))
}

func untilConfirmed(person *models.Person) string {
	return "The account of " + person.Email + " counts as " + person.LinkSeenBy[0] + ", who saw its link, until someone else confirms it."
}

// PermitsEdit admits those who could approve the action, whether or not their seat is open.
func (s Current) PermitsEdit(person *models.Person, handling policy.Handling) error {
	if s.Action.IsRequest() {
		return api.Problemf(api.ProblemNotEditable, "A request cannot be edited. Reject it, and ask for what is wanted.")
	}
	if s.Action.Status != api.StatusApproved || !s.Action.Reviewed() {
		if err := s.RequirePending(); err != nil {
			return err
		}
	}
	if err := s.Permits(person, api.Approve); err != nil && api.ProblemCodeOf(err) != api.ProblemNoOpenSeat {
		return err
	}
	if len(handling.Editable) == 0 {
		return api.Problemf(api.ProblemNotEditable, "The policy lets no argument of this tool be edited.")
	}
	return nil
}

// PermitsGrant says why a person who may approve may not also grant.
func (s Current) PermitsGrant(person *models.Person, scope api.GrantScope) error {
	terms := s.Action.Terms
	switch {
	case terms.Grant.Scope == "":
		return api.Problemf(api.ProblemNotGrantable, "The policy offers no grant for this action.")
	case !terms.Grant.Covers(scope):
		return api.Problemf(api.ProblemNotGrantable, "The policy offers a grant only for this exact call.")
	case !Sufficient(terms.Requirement, s.Reviewer(person)):
		return api.Problemf(api.ProblemNotGrantable, "Your approval alone is not enough for this action, so you cannot grant it.")
	}
	return nil
}

// Withdrawable returns the person's approval, or says why they cannot withdraw one.
func (s Current) Withdrawable(person *models.Person) (models.Vote, error) {
	if s.Action.Status != api.StatusPending && s.Action.Status != api.StatusApproved {
		return models.Vote{}, api.Problemf(api.ProblemNotPending, "It is too late to withdraw: the action %s.", words.Predicate(s.Action))
	}
	for _, vote := range s.Votes {
		if person != nil && vote.PersonID == person.ID && vote.Vote.Vote == api.Approve {
			return vote.Vote, nil
		}
	}
	return models.Vote{}, api.Problemf(api.ProblemNotApproved, "You have no approval on this action to withdraw.")
}

// recentEnough reports whether a sign-in meets the terms for an approval at the given time. An unknown one never does.
func recentEnough(terms models.Terms, signedInAt, at models.Instant) bool {
	return terms.RecentSignIn() == 0 || (signedInAt != 0 && at.Sub(signedInAt) <= terms.RecentSignIn())
}

// RequireRecentSignIn says why the caller must sign in again before approving.
func RequireRecentSignIn(terms models.Terms, voter auth.Caller, now models.Instant) error {
	if recentEnough(terms, voter.SignedInAt, now) {
		return nil
	}
	advice := ""
	if voter.Via != models.CredentialSession {
		advice = " A token has none, so approve it in the console."
	}
	return api.Problemf(api.ProblemSignInTooOld, "Approving this needs a sign-in within the last %s.%s", policy.Span(terms.RecentSignIn()), advice)
}

// RequireCancellable says why a caller who sees the action may not cancel it.
func RequireCancellable(caller auth.Caller, a *models.Action) error {
	switch {
	case !MayCancel(caller):
		return api.Problemf(api.ProblemForbidden, "Only its agent or an admin can cancel an action.")
	case !Cancellable(a):
		return api.Problemf(api.ProblemNotCancellable, "It is too late to cancel: the action %s.", words.Predicate(a))
	}
	return nil
}

// MayCancel is for a caller who sees the action, and an agent sees only its own.
func MayCancel(caller auth.Caller) bool {
	return caller.Agent != nil || caller.ActsAs(models.RoleAdmin)
}

// Cancellable reports whether the action is still waiting, and so can be called off.
func Cancellable(a *models.Action) bool {
	return a.Status == api.StatusSubmitted || a.Status == api.StatusPending || a.Status == api.StatusApproved
}

// Recipients says whose business an action is, as it stands.
type Recipients struct{ current Current }

// RecipientsOf takes the action's votes in every revision.
func RecipientsOf(a *models.Action, cast []Cast, now models.Instant) Recipients {
	return Recipients{Of(a, cast, now)}
}

// Groups lists those with a seat on the action, which during review must be open.
func (c Recipients) Groups() []string {
	if c.current.Action.Status == api.StatusPending {
		return c.current.Tally().Wanted
	}
	a := c.current.Action
	return a.Terms.Requirement.At(cmp.Or(a.DecidedAt, c.current.Now).Sub(a.ParkedAt)).Groups()
}

// Includes reports whether the action is a person's business.
func (c Recipients) Includes(person *models.Person) bool {
	s, a := c.current, c.current.Action
	switch {
	case a.Status == api.StatusPending:
		return s.Permits(person, api.Approve) == nil
	case a.Attention && (a.Status == api.StatusUnknown || !a.Reviewed()) && person.Has(models.RoleAdmin):
		return true
	case !a.Reviewed() && !a.WasUnknown && !a.Attention:
		return false // An agent's routine work is no news to its owner.
	}
	voted := slices.ContainsFunc(s.Votes, func(v Cast) bool { return v.PersonID == person.ID })
	return len(person.Roles) > 0 && (voted || s.isRequester(person))
}
