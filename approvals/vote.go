package approvals

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

var (
	errAgentVote      = api.Problemf(api.ProblemForbidden, "An agent can never vote.")
	errDigestMismatch = api.Problemf(api.ProblemDigestMismatch, "The action is not the one that you reviewed, or has changed since. Look at it again.")
)

// Vote casts a ballot. Votes are counted under the row's lock, so racing votes have one result.
// Repeating a vote is harmless.
func (s *Service) Vote(ctx context.Context, voter auth.Caller, id string, ballot api.Ballot) (*models.Action, error) {
	attempt := ballot.Vote
	if attempt != api.Approve && attempt != api.Reject {
		attempt = "vote"
	}
	return s.review(ctx, voter, id, attempt, func(c *change, voter auth.Caller) error { return c.vote(voter, ballot) })
}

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

func (c *change) vote(voter auth.Caller, ballot api.Ballot) error {
	if err := checkBallot(ballot); err != nil {
		return err
	}
	s, err := c.standing()
	if err != nil {
		return err
	}
	a := c.action
	if ballot.ReviewDigest == a.ReviewDigest && s.hasCast(voter.Person, ballot.Vote) {
		if granted, err := c.hasGranted(voter.Person, ballot.Grant); ballot.Grant == "" || granted || err != nil {
			return err
		}
	}
	if err := s.requirePending(); err != nil {
		return err
	}
	if ballot.ReviewDigest != a.ReviewDigest {
		return errDigestMismatch
	}
	if err := s.permits(voter.Person, ballot.Vote); err != nil {
		return err
	}
	if err := requireRecentSignIn(a.Terms, voter, c.now); err != nil && ballot.Vote == api.Approve {
		return err
	}
	if ballot.Grant != "" {
		if err := s.permitsGrant(voter.Person, ballot.Grant); err != nil {
			return err
		}
	}
	return c.count(s, voter, ballot)
}

// count casts a ballot that has passed every check, and acts on it.
func (c *change) count(s standing, voter auth.Caller, ballot api.Ballot) error {
	if err := c.awaitRestoreChecks(ballot.Vote); err != nil {
		return err
	}
	vote, err := c.cast(voter, ballot)
	if err != nil {
		return err
	}
	s.votes = append(s.votes, CastVote{Vote: vote, Voter: voter.Person})
	if ballot.Vote == api.Reject {
		return c.move(api.StatusRejected, cause{detail: strings.TrimSpace(ballot.Comment), by: voter.Name()})
	}
	if ballot.Grant != "" {
		if err := c.grant(voter, ballot.Grant); err != nil {
			return err
		}
	}
	return c.approveIfMet(s.tally())
}

func (c *change) approveIfMet(tally dualcontrol.Tally) error {
	if c.noteTally(tally); !tally.Met {
		return nil
	}
	if err := c.move(api.StatusApproved, cause{}); err != nil {
		return err
	}
	c.handOver()
	return nil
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

func checkBallot(ballot api.Ballot) error {
	if ballot.Vote != api.Approve && ballot.Vote != api.Reject {
		return api.Problemf(api.ProblemInvalidRequest, `vote must be "approve" or "reject".`)
	}
	if ballot.Grant != "" && (ballot.Vote != api.Approve || (ballot.Grant != api.GrantCall && ballot.Grant != api.GrantTool)) {
		return api.Problemf(api.ProblemInvalidRequest, `grant must be "call" or "tool", and goes only with an approval.`)
	}
	return cmp.Or(requireDigest(ballot.ReviewDigest), checkText("comment", ballot.Comment, maxComment))
}

func requireDigest(reviewDigest string) error {
	if reviewDigest == "" {
		return api.Problemf(api.ProblemInvalidRequest, "review_digest is required: it names what you reviewed.")
	}
	return nil
}

// requirePending tells a voter who came too late what was decided, and by whom.
func (s standing) requirePending() error {
	if s.action.Status == api.StatusPending {
		return nil
	}
	text := "The action is not waiting for review: it is " + State(s.action) + "."
	if s.action.Status != api.StatusRejected && s.tallyAsCast().Met {
		var names []string
		for _, vote := range s.votes {
			names = append(names, vote.Voter.Email)
		}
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

func (c *change) cast(voter auth.Caller, ballot api.Ballot) (models.Vote, error) {
	a := c.action
	vote := models.Vote{
		ID: models.NewID("vote", c.now), ActionID: a.ID, Revision: a.Revision, ReviewDigest: a.ReviewDigest,
		PersonID: voter.Person.ID, Groups: voter.Person.Groups, SignedInAt: voter.SignedInAt,
		Vote: ballot.Vote, Comment: maskOf(a).Text(strings.TrimSpace(ballot.Comment)), AskedAt: a.ParkedAt, CastAt: c.now,
	}
	vote.Seal = c.keys.Seal(keyring.Vote, sealedVote(vote))
	models.Insert(c.tx, "", vote)
	admit(c.tx, a.ID, selection.PersonAudience(voter.Person.Email))
	var payload *audit.Payload
	if vote.Comment != "" {
		payload = &audit.Payload{Text: vote.Comment}
	}
	return vote, c.record(audit.VoteCast, audit.Details{VoteID: vote.ID, Vote: vote.Vote, Groups: vote.Groups, Via: voter.Via}, payload)
}

// Recount has workers tally again the pending actions that a person voted on. Call it
// when their access has changed. It keeps inboxes true; safety does not depend on it.
func (s *Service) Recount(ctx context.Context, person *models.Person) error {
	return s.reassess(ctx, gorm.Expr("id IN (SELECT action_id FROM votes WHERE person_id = ?)", person.ID))
}
