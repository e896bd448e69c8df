package approvals

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Withdraw takes back the caller's approval. If it returns nil, the action does not run on that approval.
func (s *Service) Withdraw(ctx context.Context, voter auth.Caller, id string) (*models.Action, error) {
	return s.review(ctx, voter, id, "withdraw", func(c *change, voter auth.Caller) error {
		standing, err := c.standing()
		if err != nil {
			return err
		}
		approval, err := standing.Withdrawable(voter.Person)
		if err != nil {
			return err
		}
		if err := voter.Shown.Require(describe.ShownOf(c.action)); err != nil {
			return err
		}
		if err := c.strike(approval, api.UncountedWithdrawn, audit.Details{Via: voter.Via}); err != nil {
			return err
		}
		if met, err := c.recount(); err != nil || met || c.action.Status == api.StatusPending {
			return err
		}
		if err := c.move(api.StatusPending, cause{code: api.CodeApprovalRequired}); err != nil {
			return err
		}
		c.handOver() // A policy may have been published while it was not pending.
		return nil
	})
}

// strike withdraws an approval.
func (c *change) strike(approval models.Vote, why api.Uncounted, details audit.Details) error {
	approval.WithdrawnAt, approval.Seats, approval.Uncounted = c.now, nil, why
	c.store.SaveVote(c.tx, approval)
	details.VoteID = approval.ID
	return c.record(audit.VoteWithdrawn, details, nil)
}
