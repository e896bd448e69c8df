package approvals

import (
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/dualcontrol"
)

func (c *change) askVotes() { c.votes = c.store.AskCastVotes(c.tx.DB, c.id) }

func (c *change) standing() (votes.Current, error) {
	if c.votes == nil {
		c.askVotes()
	}
	cast, err := c.votes()
	c.votes = nil
	return votes.Of(c.action, cast), err
}

// recount tallies the votes against the action's terms, which may be new.
func (c *change) recount() (met bool, err error) {
	s, err := c.standing()
	if err != nil {
		return false, err
	}
	tally := s.Tally()
	if !tally.Met {
		admit(c.tx, c.id, groupAudiences(c.action.Terms.Requirement.Groups())...)
	}
	c.noteTally(s, tally)
	return tally.Met, nil
}

// noteTally notes which votes count, and on the action what is still wanted and from whom.
func (c *change) noteTally(s votes.Current, tally dualcontrol.Tally) {
	c.seated = c.store.SaveSeating(c.tx, s, tally)
	a := c.action
	a.ApprovalsGiven, a.ApprovalsNeeded, a.WaitingFor = tally.Given, tally.Given+tally.Missing, votes.Awaited(tally)
	a.SelfApproval, c.dirty = a.Terms.Requirement.SelfApproval, true
	if !tally.Met {
		c.tx.Queue("UPDATE viewers SET wanted = NOT wanted WHERE action_id = ? AND wanted <> COALESCE(audience IN ?, FALSE)", c.id, groupAudiences(tally.Wanted))
	}
}

func groupAudiences(groups []string) []string {
	audiences := make([]string, len(groups))
	for i, group := range groups {
		audiences[i] = selection.GroupAudience(group)
	}
	return audiences
}
