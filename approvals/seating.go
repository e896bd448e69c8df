package approvals

import (
	"cmp"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// Each vote's row says which seats it fills, or why it does not count. Every tally brings that up to date, and the
// last one is in the transaction that starts the call, whose event repeats it. So it never changes once an action has run.
// The rows are a record for people to read: no tally trusts them.

// seating returns the votes of every revision, each with its seats in the tally or the reason why it does not count.
func (s standing) seating(tally dualcontrol.Tally) []CastVote {
	counted := s.action.Terms.Requirement.Counted(s.approvers())
	return lists.Map(s.all, func(vote CastVote) CastVote {
		marked := vote.Uncounted
		vote.Seats, vote.Uncounted = nil, ""
		switch {
		case vote.WithdrawnAt != 0:
			vote.Uncounted = cmp.Or(marked, api.UncountedWithdrawn)
		case vote.ReviewDigest != s.action.ReviewDigest:
			vote.Uncounted = api.UncountedVoided
		case vote.Vote.Vote == api.Reject:
		case s.hasCast(vote.Voter, api.Reject):
			vote.Uncounted = api.UncountedWithdrawn
		case vote.Voter.DisabledAt != 0:
			vote.Uncounted = api.UncountedVoterDisabled
		case !slices.Contains(counted, vote.PersonID):
			vote.Uncounted = api.UncountedSeatGone
		default:
			vote.Seats = seatsHeldBy(vote.PersonID, tally)
		}
		return vote
	})
}

func seatsHeldBy(personID string, tally dualcontrol.Tally) (seats []api.Seat) {
	for _, rule := range tally.Rules {
		for _, seat := range rule.Seats {
			if seat.Taken && seat.Holder == personID {
				seats = append(seats, api.Seat{Rule: rule.Rule, Group: seat.Group})
			}
		}
	}
	return seats
}

// saveSeating stores the votes whose seats or marks the tally changes, and any that is new. It returns them all.
func (s *Service) saveSeating(tx *models.Tx, current standing, tally dualcontrol.Tally) []CastVote {
	seated := current.seating(tally)
	for i, vote := range seated {
		if stored := current.all[i]; stored.Seal == "" || stored.Uncounted != vote.Uncounted || !slices.Equal(stored.Seats, vote.Seats) {
			s.saveVote(tx, vote.Vote)
		}
	}
	return seated
}

// saveVote seals the vote afresh, so that no one can bring it back or reseat it by changing a column.
func (s *Service) saveVote(tx *models.Tx, vote models.Vote) {
	vote.Seal = s.keys.Seal(keyring.Vote, sealedVote(vote))
	models.Insert(tx, `ON CONFLICT (id) DO UPDATE
		SET withdrawn_at = excluded.withdrawn_at, seats = excluded.seats, uncounted = excluded.uncounted, seal = excluded.seal`, vote)
}

// voidVotes is for an action whose revision has just ended.
func (c *change) voidVotes() error {
	if !c.action.Reviewed() {
		return nil
	}
	s, err := c.standing()
	if err == nil {
		c.saveSeating(c.tx, s, s.tally())
	}
	return err
}

func countedVote(vote CastVote) audit.CountedVote {
	return audit.CountedVote{ID: vote.ID, Voter: vote.Voter.Email, Seats: vote.Seats, Uncounted: vote.Uncounted}
}

// recordedTally lays out the seats as the votes' rows have them, whatever has become of the voters since.
func (s standing) recordedTally() (tally dualcontrol.Tally) {
	approvals := s.countedApprovals()
	tally.Given, tally.Met = len(approvals), len(approvals) > 0
	for _, rule := range s.action.Terms.Requirement.Rules {
		assignment, standing := dualcontrol.Assignment{Rule: rule.Name}, slices.Clone(approvals)
		for _, group := range rule.Seats {
			seat := dualcontrol.Seat{Group: group}
			holds := func(vote CastVote) bool { return slices.Contains(vote.Seats, api.Seat{Rule: rule.Name, Group: group}) }
			if i := slices.IndexFunc(standing, holds); i >= 0 {
				seat.Taken, seat.Holder = true, standing[i].PersonID
				standing = slices.Delete(standing, i, i+1)
			}
			assignment.Seats, tally.Met = append(assignment.Seats, seat), tally.Met && seat.Taken
		}
		tally.Rules = append(tally.Rules, assignment)
	}
	return tally
}

func (s standing) countedApprovals() []CastVote {
	return slices.DeleteFunc(slices.Clone(s.votes), func(vote CastVote) bool { return vote.Vote.Vote != api.Approve || vote.Uncounted != "" })
}
