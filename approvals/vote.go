package approvals

import (
	"cmp"
	"context"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

var errDigestMismatch = api.Problemf(api.ProblemDigestMismatch, "The action is not the one that you reviewed, or has changed since. Look at it again.")

// Vote casts a ballot. Votes are counted under the row's lock, so racing votes have one result.
// Repeating a vote is harmless.
func (s *Service) Vote(ctx context.Context, voter auth.Caller, id string, ballot api.Ballot) (*models.Action, error) {
	attempt := ballot.Vote
	if attempt != api.Approve && attempt != api.Reject {
		attempt = "vote"
	}
	return s.review(ctx, voter, id, attempt, func(c *change, voter auth.Caller) error { return c.vote(voter, ballot) })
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
	if ballot.ReviewDigest == a.ReviewDigest && s.HasCast(voter.Person, ballot.Vote) {
		if granted, err := c.hasGranted(voter.Person, ballot.Grant); ballot.Grant == "" || granted || err != nil {
			return err
		}
	}
	if err := s.RequirePending(); err != nil {
		return err
	}
	if ballot.ReviewDigest != a.ReviewDigest {
		return errDigestMismatch
	}
	if err := s.Permits(voter.Person, ballot.Vote); err != nil {
		return err
	}
	if err := votes.RequireRecentSignIn(a.Terms, voter, c.now); err != nil && ballot.Vote == api.Approve {
		return err
	}
	if ballot.Grant != "" {
		if err := s.PermitsGrant(voter.Person, ballot.Grant); err != nil {
			return err
		}
	}
	return c.count(s, voter, ballot)
}

// count casts a ballot that has passed every check, and acts on it.
func (c *change) count(s votes.Current, voter auth.Caller, ballot api.Ballot) error {
	if err := c.awaitRestoreChecks(ballot.Vote); err != nil {
		return err
	}
	vote, err := c.cast(voter, ballot)
	if err != nil {
		return err
	}
	s = votes.Of(c.action, append(s.All, votes.Cast{Vote: vote, Voter: voter.Person}))
	tally := s.Tally()
	c.noteTally(s, tally) // This stores the vote, with its seats.
	if ballot.Vote == api.Reject {
		return c.move(api.StatusRejected, cause{detail: strings.TrimSpace(ballot.Comment), by: voter.Name()})
	}
	if ballot.Grant != "" {
		if err := c.grant(voter, ballot.Grant); err != nil {
			return err
		}
	}
	if !tally.Met {
		return nil
	}
	if err := c.move(api.StatusApproved, cause{}); err != nil {
		return err
	}
	c.handOver()
	return nil
}

func checkBallot(ballot api.Ballot) error {
	if ballot.Vote != api.Approve && ballot.Vote != api.Reject {
		return api.Problemf(api.ProblemInvalidRequest, `vote must be "approve" or "reject".`)
	}
	if ballot.Grant != "" && (ballot.Vote != api.Approve || (ballot.Grant != api.GrantCall && ballot.Grant != api.GrantTool)) {
		return api.Problemf(api.ProblemInvalidRequest, `grant must be "call" or "tool", and goes only with an approval.`)
	}
	return cmp.Or(requireDigest(ballot.ReviewDigest), words.CheckText("comment", ballot.Comment, words.MaxComment))
}

func requireDigest(reviewDigest string) error {
	if reviewDigest == "" {
		return api.Problemf(api.ProblemInvalidRequest, "review_digest is required: it names what you reviewed.")
	}
	return nil
}

func (c *change) cast(voter auth.Caller, ballot api.Ballot) (models.Vote, error) {
	a := c.action
	vote := models.Vote{
		ID: models.NewID("vote", c.now), ActionID: a.ID, Revision: a.Revision, ReviewDigest: a.ReviewDigest,
		PersonID: voter.Person.ID, Groups: voter.Person.Groups, SignedInAt: voter.SignedInAt,
		Vote: ballot.Vote, Comment: masking.Of(a).Text(strings.TrimSpace(ballot.Comment)), AskedAt: a.ParkedAt, CastAt: c.now,
	}
	admit(c.tx, a.ID, selection.PersonAudience(voter.Person.Email))
	var payload *audit.Payload
	if vote.Comment != "" {
		payload = &audit.Payload{Text: vote.Comment}
	}
	return vote, c.record(audit.VoteCast, audit.Details{VoteID: vote.ID, Vote: vote.Vote, Groups: vote.Groups, Via: voter.Via}, payload)
}
