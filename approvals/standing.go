package approvals

import (
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// CastVote is a vote whose seal is valid, with its voter as they are today.
type CastVote struct {
	models.Vote
	Voter *models.Person
}

// standing is an action together with the votes that stand on its present review digest.
type standing struct {
	action *models.Action
	votes  []CastVote
	// all has those that were withdrawn or voided too.
	all []CastVote
}

// sealedVote is what a vote's seal covers. It leaves out the comment, which can be erased.
func sealedVote(vote models.Vote) []byte {
	return canon.Marshal(struct {
		ID           string         `json:"id"`
		ActionID     string         `json:"action"`
		Revision     int            `json:"revision"`
		ReviewDigest string         `json:"review_digest"`
		PersonID     string         `json:"person"`
		Groups       []string       `json:"groups"`
		Vote         api.Vote       `json:"vote"`
		CastAt       models.Instant `json:"cast_at"`
		WithdrawnAt  models.Instant `json:"withdrawn_at,omitzero"`
		SignedInAt   models.Instant `json:"signed_in_at,omitzero"`
		Seats        []api.Seat     `json:"seats,omitempty"`
		Uncounted    api.Uncounted  `json:"uncounted,omitzero"`
	}{
		vote.ID, vote.ActionID, vote.Revision, vote.ReviewDigest, vote.PersonID, vote.Groups, vote.Vote,
		vote.CastAt, vote.WithdrawnAt, vote.SignedInAt, vote.Seats, vote.Uncounted,
	})
}

// Genuine reports whether Twokey wrote the vote.
func (s *Service) Genuine(vote models.Vote) bool {
	return s.keys.Sealed(keyring.Vote, sealedVote(vote), vote.Seal)
}

// castVotes returns the action's votes in every revision, oldest first, less any that Twokey did not seal.
func (s *Service) castVotes(db *gorm.DB, actionID string) ([]CastVote, error) {
	return s.askCastVotes(db, actionID)()
}

func (s *Service) askCastVotes(db *gorm.DB, actionID string) func() ([]CastVote, error) {
	askedVotes := models.Select[models.Vote](db, "WHERE action_id = ? ORDER BY id", actionID)
	askedVoters := models.Select[models.Person](db, "WHERE id IN (SELECT person_id FROM votes WHERE action_id = ?)", actionID)
	return func() (cast []CastVote, err error) {
		votes, err := askedVotes.All()
		if err != nil {
			return nil, err
		}
		voters, err := askedVoters.All()
		for _, vote := range votes {
			i := slices.IndexFunc(voters, func(p models.Person) bool { return p.ID == vote.PersonID })
			if i >= 0 && s.Genuine(vote) {
				cast = append(cast, CastVote{Vote: vote, Voter: &voters[i]})
			}
		}
		return cast, err
	}
}

func standingOf(a *models.Action, votes []CastVote) standing {
	return standing{action: a, all: votes, votes: slices.DeleteFunc(slices.Clone(votes), func(v CastVote) bool {
		return v.ReviewDigest != a.ReviewDigest || v.WithdrawnAt != 0
	})}
}

func (c *change) askVotes() { c.votes = c.askCastVotes(c.tx.DB, c.id) }

func (c *change) standing() (standing, error) {
	if c.votes == nil {
		c.askVotes()
	}
	votes, err := c.votes()
	c.votes = nil
	return standingOf(c.action, votes), err
}

func (s standing) reviewer(person *models.Person) dualcontrol.Reviewer {
	return dualcontrol.Reviewer{
		ID: person.ID, Groups: person.Groups,
		Requester: person.KnownAs(s.action.OnBehalfOf) || person.KnownAs(s.action.Owner),
		Editor:    slices.ContainsFunc(s.action.Editors, person.KnownAs) || slices.ContainsFunc(s.action.EditorAliases, person.KnownAs),
	}
}

// approvers returns those who approved and are still active reviewers.
func (s standing) approvers() []dualcontrol.Reviewer {
	var approvers []dualcontrol.Reviewer
	for i, vote := range s.votes {
		if vote.counts() && otherAccount(s.votes[:i], vote.Voter) == nil {
			approvers = append(approvers, s.approver(vote.Voter, vote.Groups))
		}
	}
	return approvers
}

func (v CastVote) counts() bool {
	return v.Vote.Vote == api.Approve && v.Voter.Has(models.RoleReviewer)
}

// otherAccount returns an approver who shares an address with the person, and so may be the same human.
func otherAccount(votes []CastVote, person *models.Person) *models.Person {
	for _, vote := range votes {
		if vote.counts() && vote.PersonID != person.ID && slices.ContainsFunc(person.Addresses(), vote.Voter.KnownAs) {
			return vote.Voter
		}
	}
	return nil
}

// approver counts for the groups that the person had then and has now, so giving someone a group never approves anything.
func (s standing) approver(person *models.Person, groupsThen []string) dualcontrol.Reviewer {
	approver := s.reviewer(person)
	approver.Groups = slices.DeleteFunc(slices.Clone(approver.Groups), func(group string) bool { return !slices.Contains(groupsThen, group) })
	return approver
}

func (s standing) tally() dualcontrol.Tally { return s.action.Terms.Requirement.Tally(s.approvers()) }

func (s standing) hasCast(person *models.Person, vote api.Vote) bool {
	return slices.ContainsFunc(s.votes, func(v CastVote) bool { return v.PersonID == person.ID && v.Vote.Vote == vote })
}

// recount tallies the votes against the action's terms, which may be new.
func (c *change) recount() (met bool, err error) {
	s, err := c.standing()
	if err != nil {
		return false, err
	}
	tally := s.tally()
	if !tally.Met {
		admit(c.tx, c.id, groupAudiences(c.action.Terms.Requirement.Groups())...)
	}
	c.noteTally(s, tally)
	return tally.Met, nil
}

// noteTally notes which votes count, and on the action what is still wanted and from whom.
func (c *change) noteTally(s standing, tally dualcontrol.Tally) {
	c.seated = c.saveSeating(c.tx, s, tally)
	a := c.action
	a.ApprovalsGiven, a.ApprovalsNeeded, a.WaitingFor = tally.Given, tally.Given+tally.Missing, awaited(tally)
	a.SelfApproval, c.dirty = a.Terms.Requirement.SelfApproval, true
	if !tally.Met {
		c.tx.Queue("UPDATE viewers SET wanted = NOT wanted WHERE action_id = ? AND wanted <> COALESCE(audience IN ?, FALSE)", c.id, groupAudiences(tally.Wanted))
	}
}

// awaited lists the groups to name as missing. While a seat is open to anyone, every
// group is wanted, so only those with an open seat of their own are worth naming.
func awaited(tally dualcontrol.Tally) []string {
	if !slices.Contains(tally.Wanted, dualcontrol.AnyReviewer) {
		return tally.Wanted
	}
	if tally.NeedsSecond {
		return []string{dualcontrol.AnyReviewer}
	}
	return slices.DeleteFunc(slices.Clone(tally.Wanted), func(group string) bool {
		return !slices.ContainsFunc(tally.Rules, func(rule dualcontrol.Assignment) bool {
			return slices.Contains(rule.Seats, dualcontrol.Seat{Group: group})
		})
	})
}

func groupAudiences(groups []string) []string {
	audiences := make([]string, len(groups))
	for i, group := range groups {
		audiences[i] = selection.GroupAudience(group)
	}
	return audiences
}
