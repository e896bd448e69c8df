// Package votes says how an action's votes count, and who may vote on it, edit it or cancel it. It does no I/O.
package votes

import (
	"cmp"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
)

// Cast is a vote whose seal is valid, with its voter as they are today.
type Cast struct {
	models.Vote
	Voter *models.Person
	// CutOff is true for an approval whose voter has since been disabled, reset or unlinked. No tally counts it again.
	CutOff bool
}

// Current is an action together with the votes that stand on its present review digest.
type Current struct {
	Action *models.Action
	Votes  []Cast
	// all has those that were withdrawn or voided too.
	All []Cast
	// Now decides which rules have escalated.
	Now models.Instant
}

// Of takes an action with its votes in every revision.
func Of(a *models.Action, votes []Cast, now models.Instant) Current {
	return Current{Action: a, All: votes, Now: now, Votes: slices.DeleteFunc(slices.Clone(votes), func(v Cast) bool {
		return v.ReviewDigest != a.ReviewDigest || v.WithdrawnAt != 0
	})}
}

// Requirement returns the action's, with the time that it has waited.
func (s Current) Requirement() dualcontrol.Requirement {
	return s.Action.Terms.Requirement.At(s.Now.Sub(s.Action.ParkedAt))
}

// EscalatesAt returns when a rule next escalates, or zero.
func (s Current) EscalatesAt() models.Instant {
	if next := s.Requirement().NextEscalation(); next.To != "" {
		return s.Action.ParkedAt.Add(next.After())
	}
	return 0
}

// Escalations returns the rules that have an open seat and have escalated since the action's EscalatesAt, and the groups that those go to.
func (s Current) Escalations() (rules, groups []string) {
	for _, rule := range s.Tally().Rules {
		if !rule.Filled() && rule.Escalated && s.Action.ParkedAt.Add(rule.Escalation.After()) >= s.Action.EscalatesAt {
			rules, groups = append(rules, rule.Rule), lists.Union(groups, []string{rule.Escalation.To})
		}
	}
	return rules, groups
}

// Steps returns the present step of each rule, or nil if none is in order.
func (s Current) Steps() []int {
	if !s.Action.Terms.Requirement.InOrder() {
		return nil
	}
	return lists.Map(s.Tally().Rules, dualcontrol.Assignment.Step)
}

// CheckNamed takes all whom the rules name. It returns those who cannot approve and, unless an escalation makes up for that, why the action is stuck.
func (s Current) CheckNamed(people []models.Person) (absent []string, obstacle string) {
	var reviewers []dualcontrol.Reviewer
	for i := range people {
		if people[i].Has(models.RoleReviewer) {
			reviewers = append(reviewers, s.Reviewer(&people[i]))
		}
	}
	requirement := s.Action.Terms.Requirement
	return requirement.Absent(reviewers), requirement.Obstacle(reviewers)
}

// Reviewer returns the person as dual control sees them on this action.
func (s Current) Reviewer(person *models.Person) dualcontrol.Reviewer {
	if s.Action.IsRequest() {
		decider := dualcontrol.Reviewer{ID: person.ID, Requester: person.AskedFor(s.Action)}
		if s.mayVote(person) {
			decider.Groups = s.Action.Terms.Requirement.Groups()
		}
		return decider
	}
	return dualcontrol.Reviewer{
		ID: person.ID, Groups: person.Groups, Addresses: person.Addresses(),
		Requester: s.isRequester(person) || s.requesterSawLink(person),
		Editor:    person.HeldByAny(s.Action.Editors) || person.HeldByAny(s.Action.EditorAliases),
	}
}

func (s Current) isRequester(person *models.Person) bool {
	return person.AskedFor(s.Action) || person.KnownAs(s.Action.Owner)
}

func (s Current) requesterSawLink(person *models.Person) bool {
	return slices.ContainsFunc(person.LinkSeenBy, func(admin string) bool {
		return admin == s.Action.Owner || dualcontrol.Mentions(s.Action.OnBehalfOf, admin) || slices.Contains(s.Action.AskerNames(), admin)
	})
}

// Approvers returns those who approved and are still active reviewers.
func (s Current) Approvers() []dualcontrol.Reviewer {
	var approvers []dualcontrol.Reviewer
	for i, vote := range s.Votes {
		if s.counts(vote) && s.otherAccount(s.Votes[:i], vote.Voter) == nil {
			approver := s.Approver(vote.Voter, vote.Groups)
			approver.Waited = vote.CastAt.Sub(s.Action.ParkedAt)
			approvers = append(approvers, approver)
		}
	}
	return approvers
}

func (s Current) counts(v Cast) bool {
	return v.Vote.Vote == api.Approve && !v.CutOff && s.mayVote(v.Voter)
}

// otherAccount returns an approver who may be the same human as the person.
func (s Current) otherAccount(votes []Cast, person *models.Person) *models.Person {
	for _, vote := range votes {
		if s.counts(vote) && vote.PersonID != person.ID && vote.Voter.HeldByAny(person.Holders()) {
			return vote.Voter
		}
	}
	return nil
}

// Approver counts for the groups that the person had then and has now, so giving someone a group never approves anything.
func (s Current) Approver(person *models.Person, groupsThen []string) dualcontrol.Reviewer {
	approver := s.Reviewer(person)
	if s.Action.IsRequest() {
		return approver // Its seat is no group's.
	}
	approver.Groups = slices.DeleteFunc(slices.Clone(approver.Groups), func(group string) bool { return !slices.Contains(groupsThen, group) })
	return approver
}

// Tally holds the approvals against the action's requirement.
func (s Current) Tally() dualcontrol.Tally {
	tally := s.Requirement().Tally(s.Approvers())
	tally.Wanted = slices.DeleteFunc(tally.Wanted, func(group string) bool { return slices.Contains(s.Action.Terms.Absent, group) })
	return tally
}

// HasCast reports whether the person has such a vote standing.
func (s Current) HasCast(person *models.Person, vote api.Vote) bool {
	return slices.ContainsFunc(s.Votes, func(v Cast) bool { return v.PersonID == person.ID && v.Vote.Vote == vote && !v.CutOff })
}

// Awaited lists the groups to name as missing. While a seat is open to anyone, every
// group is wanted, so only those with an open seat of their own are worth naming.
func Awaited(tally dualcontrol.Tally) []string {
	if !slices.Contains(tally.Wanted, dualcontrol.AnyReviewer) {
		return tally.Wanted
	}
	if tally.NeedsSecond {
		return []string{dualcontrol.AnyReviewer}
	}
	return slices.DeleteFunc(slices.Clone(tally.Wanted), func(group string) bool {
		return !slices.ContainsFunc(tally.Rules, func(rule dualcontrol.Assignment) bool {
			return slices.ContainsFunc(rule.Seats, func(seat dualcontrol.Seat) bool { return !seat.Taken && seat.Group == group })
		})
	})
}

// Sufficient reports whether one reviewer's approval meets the requirement.
func Sufficient(requirement dualcontrol.Requirement, alone dualcontrol.Reviewer) bool {
	return requirement.Tally([]dualcontrol.Reviewer{alone}).Met
}

// WithEditor puts the latest editor last. The order is in the review digest, so verification replays it.
func WithEditor(editors []string, email string) []string {
	return append(slices.DeleteFunc(editors, func(earlier string) bool { return earlier == email }), email)
}

// Each vote's row says which seats it fills, or why it does not count. Every tally brings that up to date, and the
// last one is in the transaction that starts the call, whose event repeats it. So it never changes once an action has run.
// The rows are a record for people to read: no tally trusts them.

// Seating returns the votes of every revision, each with its seats in the tally or the reason why it does not count.
func (s Current) Seating(tally dualcontrol.Tally) []Cast {
	counted := s.Action.Terms.Requirement.Counted(s.Approvers())
	return lists.Map(s.All, func(vote Cast) Cast {
		marked := vote.Uncounted
		vote.Seats, vote.Uncounted = nil, ""
		switch {
		case vote.WithdrawnAt != 0:
			vote.Uncounted = cmp.Or(marked, api.UncountedWithdrawn)
		case vote.ReviewDigest != s.Action.ReviewDigest:
			vote.Uncounted = api.UncountedVoided
		case vote.Vote.Vote == api.Reject:
		case s.HasCast(vote.Voter, api.Reject):
			vote.Uncounted = api.UncountedWithdrawn
		case vote.CutOff || vote.Voter.DisabledAt != 0:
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
				seats = append(seats, api.Seat{Rule: rule.Rule, Group: seat.Group, Escalated: seat.StandIn})
			}
		}
	}
	return seats
}

// RecordedTally lays out the seats as the votes' rows have them, whatever has become of the voters since.
func (s Current) RecordedTally() (tally dualcontrol.Tally) {
	approvals := s.countedApprovals()
	tally.Given, tally.Met = len(approvals), len(approvals) > 0
	for _, rule := range s.Action.Terms.Requirement.Rules {
		assignment, standing := rule.Unfilled(), slices.Clone(approvals)
		for at, seat := range assignment.Seats {
			own, escalated := api.Seat{Rule: rule.Name, Group: seat.Group}, api.Seat{Rule: rule.Name, Group: seat.Group, Escalated: true}
			holds := func(vote Cast) bool {
				return slices.Contains(vote.Seats, own) || slices.Contains(vote.Seats, escalated)
			}
			if i := slices.IndexFunc(standing, holds); i >= 0 {
				seat.Taken, seat.Holder, seat.StandIn = true, standing[i].PersonID, slices.Contains(standing[i].Seats, escalated)
				standing = slices.Delete(standing, i, i+1)
			}
			assignment.Seats[at], tally.Met = seat, tally.Met && seat.Taken
		}
		tally.Rules = append(tally.Rules, assignment)
	}
	return tally
}

// countedApprovals returns the approvals that count according to their rows.
func (s Current) countedApprovals() []Cast {
	return slices.DeleteFunc(slices.Clone(s.Votes), func(vote Cast) bool { return vote.Vote.Vote != api.Approve || vote.Uncounted != "" })
}

// CountsLike reports whether two states of one vote agree on all that can change after it was cast.
func (v Cast) CountsLike(other Cast) bool {
	return v.WithdrawnAt == other.WithdrawnAt && v.Uncounted == other.Uncounted && slices.Equal(v.Seats, other.Seats)
}
