package approvals

import (
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
)

// voidVotes is for an action whose revision has just ended.
func (c *change) voidVotes() error {
	if !c.action.Reviewed() {
		return nil
	}
	s, err := c.standing()
	if err == nil {
		c.store.SaveSeating(c.tx, s, s.Tally())
	}
	return err
}

func countedVote(vote votes.Cast) audit.CountedVote {
	return audit.CountedVote{ID: vote.ID, Voter: vote.Voter.Email, Seats: vote.Seats, Uncounted: vote.Uncounted}
}
