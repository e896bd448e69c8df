package approvals

import (
	"cmp"
	"context"
	"errors"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
)

// review runs something that only a voter may do, and audits a refusal under the attempt's name.
// The transaction commits even then, so act must return a problem only before it has changed anything.
func (s *Service) review(
	ctx context.Context, voter auth.Caller, id string, attempt api.Vote, act func(*change, auth.Caller) error,
) (*models.Action, error) {
	var refusal *api.Problem
	var admitVoter func() (auth.Caller, error)
	first := prelude{reads: func(c *change) {
		admitVoter = c.askAboutVoter(voter)
		c.askVotes()
	}}
	action, err := s.changeAfter(ctx, id, voter.Actor(), first, func(c *change) error {
		current, err := admitVoter()
		if err == nil {
			err = c.expireIfLate()
		}
		if err == nil {
			err = act(c, current)
		}
		if refusal, _ = errors.AsType[*api.Problem](err); refusal == nil {
			return err
		}
		return c.record(audit.VoteRefused, audit.Details{Vote: attempt, Code: string(refusal.Code), Via: voter.Via}, nil)
	})
	switch {
	case errors.Is(err, errNotFound) && voter.Agent != nil:
		return nil, errAgentVote
	case err == nil && refusal != nil:
		return nil, refusal
	}
	return action, err
}

// askAboutVoter returns the check of the caller that holds whatever their vote.
// It gives the caller as they are now, since their access may have changed after the request began.
func (c *change) askAboutVoter(voter auth.Caller) (check func() (auth.Caller, error)) {
	if voter.Person == nil {
		return func() (auth.Caller, error) { return voter, errAgentVote }
	}
	seen := askVisible(c.tx.DB, voter, c.id)
	person := models.Select[models.Person](c.tx.DB, "WHERE id = ?", voter.Person.ID)
	var publication *models.Answer[models.Publication]
	if voter.Via != models.CredentialSession {
		publication = lastPublication(c.tx.DB)
	}
	return func() (_ auth.Caller, err error) {
		if err := seen(c.action); err != nil {
			return voter, err
		}
		if voter.Person, err = person.First(); voter.Person == nil {
			return voter, cmp.Or[error](err, errNotFound)
		}
		if publication == nil {
			return voter, nil
		}
		inForce, err := c.policyOf(c.tx.DB, publication)
		if err == nil && !inForce.Review.AllowTokens {
			err = api.Problemf(api.ProblemTokensNotAllowed, "The policy accepts votes only from the console; see review.allow_tokens.")
		}
		return voter, err
	}
}

// requirePending tells a voter who came too late what was decided, and by whom.
func (s standing) requirePending() error {
	if s.action.Status == api.StatusPending {
		return nil
	}
	text := "The action is not waiting for review: it " + predicate(s.action) + "."
	if s.action.Status != api.StatusRejected && s.action.ApprovedAt != 0 && s.recordedTally().Met {
		names := lists.Map(s.countedApprovals(), func(vote CastVote) string { return vote.Voter.Label() })
		text += " Approval came from " + join(names, "and") + "."
	}
	return api.Problemf(api.ProblemNotPending, "%s", text)
}

// permits says why a person may not cast a vote, in words fit for a disabled button.
func (s standing) permits(person *models.Person, vote api.Vote) error {
	if person == nil {
		return errAgentVote
	}
	requirement, reviewer := s.action.Terms.Requirement, s.reviewer(person)
	err := requirement.CheckApproval(s.approvers(), reviewer)
	switch {
	case vote == api.Approve && errors.Is(err, dualcontrol.ErrSelfApproval):
		if person.KnownAs(s.action.OnBehalfOf) {
			return api.Problemf(api.ProblemSelfApproval, "You asked for this, so someone else must approve it.")
		}
		return api.Problemf(api.ProblemSelfApproval, "You own this agent, so someone else must approve it.")
	case !person.Has(models.RoleReviewer):
		return api.Problemf(api.ProblemNotEligible, "Voting needs the reviewer role.")
	case !requirement.Eligible(reviewer):
		return api.Problemf(api.ProblemNotEligible, "Only %s can vote on this.", listGroups(requirement.Groups(), "or"))
	case vote == api.Approve && otherAccount(s.votes, person) != nil:
		return api.Problemf(api.ProblemNoOpenSeat, "Another account with your address has approved, so someone else must.")
	case vote == api.Reject || err == nil:
		return nil
	case errors.Is(err, dualcontrol.ErrAlreadyApproved) && s.tally().NeedsSecond:
		return api.Problemf(api.ProblemNoOpenSeat, "You edited this, so someone else must approve it too.")
	case errors.Is(err, dualcontrol.ErrAlreadyApproved):
		return api.Problemf(api.ProblemNoOpenSeat, "You have approved; %s is next.", listGroups(s.tally().Wanted, "or"))
	}
	return api.Problemf(api.ProblemNoOpenSeat, "Your seat is taken; %s is next.", listGroups(s.tally().Wanted, "or"))
}
