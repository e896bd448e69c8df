package approvals

import (
	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
)

// voidStaleApprovals withdraws those that the present terms would have refused when they were cast.
// Their voters are then asked again, like anyone who has not voted.
func (c *change) voidStaleApprovals() error {
	if c.action.Terms.RecentSignIn() == 0 {
		return nil
	}
	s, err := c.standing()
	if err != nil {
		return err
	}
	for _, cast := range s.Votes {
		if cast.Vote.Vote != api.Approve || votes.RecentEnough(c.action.Terms, cast.SignedInAt, cast.CastAt) {
			continue
		}
		if err := c.strike(cast.Vote, api.UncountedSignInTooOld, audit.Details{Subject: cast.Voter.Email, Code: string(api.ProblemSignInTooOld)}); err != nil {
			return err
		}
	}
	return nil
}
