package approvals

import (
	"cmp"
	"context"
	"errors"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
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
	case errors.Is(err, store.ErrNotFound) && voter.Agent != nil:
		return nil, votes.ErrAgentVote
	case err == nil && refusal != nil:
		return nil, refusal
	}
	return action, err
}

// askAboutVoter returns the check of the caller that holds whatever their vote.
// It gives the caller as they are now, since their access may have changed after the request began.
func (c *change) askAboutVoter(voter auth.Caller) (check func() (auth.Caller, error)) {
	if voter.Person == nil {
		return func() (auth.Caller, error) { return voter, votes.ErrAgentVote }
	}
	seen := store.AskVisible(c.tx.DB, voter, c.id)
	person := models.Select[models.Person](c.tx.DB, "WHERE id = ?", voter.Person.ID)
	var publication *models.Answer[models.Publication]
	if voter.Via != models.CredentialSession {
		publication = store.LastPublication(c.tx.DB)
	}
	return func() (_ auth.Caller, err error) {
		if err := seen(c.action); err != nil {
			return voter, err
		}
		if voter.Person, err = person.First(); voter.Person == nil {
			return voter, cmp.Or[error](err, store.ErrNotFound)
		}
		if publication == nil {
			return voter, nil
		}
		inForce, err := c.store.PolicyOf(c.tx.DB, publication)
		if err == nil && !inForce.Review.AllowTokens {
			err = api.Problemf(api.ProblemTokensNotAllowed, "The policy accepts votes only from the console; see review.allow_tokens.")
		}
		return voter, err
	}
}
