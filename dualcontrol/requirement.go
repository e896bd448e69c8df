// Package dualcontrol decides who may vote on an action and whether the votes suffice.
// Everything here is a pure function.
package dualcontrol

import (
	"errors"
	"slices"
)

// AnyReviewer is the group of a seat that every reviewer may take.
const AnyReviewer = ""

// Requirement is the approvals that an action needs. Every rule must be met,
// and one approval can serve several rules. The zero Requirement is never met.
type Requirement struct {
	Rules []Rule `json:"rules"`
	// SelfApproval lets a requester approve.
	SelfApproval bool `json:"self_approval"`
	// EditorAlone lets the approval of someone who edited the action be the only one.
	EditorAlone bool `json:"editor_alone,omitzero"`
}

// Rule is a set of seats, each to be taken by a different person.
type Rule struct {
	Name string `json:"name"`
	// Seats holds, for each seat, the group that may take it.
	Seats []string `json:"seats"`
}

// Reviewer is an active person with the reviewer role.
type Reviewer struct {
	ID     string
	Groups []string
	// Requester is true for the person the action was made for, and for its agent's owner.
	Requester bool
	// Editor is true for anyone who has changed the action's arguments.
	Editor bool
}

// Why an approval is refused.
var (
	ErrNotEligible     = errors.New("not eligible for any seat")
	ErrSelfApproval    = errors.New("a requester cannot approve")
	ErrAlreadyApproved = errors.New("already approved")
	ErrNoOpenSeat      = errors.New("no open seat for this reviewer")
)

// OneReviewer returns the requirement that any one reviewer, other than a requester, approves.
func OneReviewer() Requirement {
	return Requirement{Rules: []Rule{{Seats: []string{AnyReviewer}}}}
}

// Groups lists the groups that have a seat, in order of first mention.
func (r Requirement) Groups() []string {
	var groups []string
	for _, rule := range r.Rules {
		for _, group := range rule.Seats {
			if !slices.Contains(groups, group) {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// Eligible reports whether the reviewer fits some seat, open or not. That is enough to reject.
func (r Requirement) Eligible(reviewer Reviewer) bool {
	return slices.ContainsFunc(r.Groups(), reviewer.fits)
}

// CheckApproval returns nil if the reviewer's approval would fill a seat that
// the best assignment of the earlier approvers leaves open.
func (r Requirement) CheckApproval(approvers []Reviewer, reviewer Reviewer) error {
	switch {
	case r.bars(reviewer):
		return ErrSelfApproval
	case !r.Eligible(reviewer):
		return ErrNotEligible
	case slices.ContainsFunc(approvers, reviewer.is):
		return ErrAlreadyApproved
	case !r.improvedBy(r.counted(approvers), reviewer):
		return ErrNoOpenSeat
	}
	return nil
}

func (r Requirement) bars(reviewer Reviewer) bool { return reviewer.Requester && !r.SelfApproval }

// counted returns the approvers who count, each once.
func (r Requirement) counted(approvers []Reviewer) []Reviewer {
	var counted []Reviewer
	for _, approver := range approvers {
		if r.Eligible(approver) && !r.bars(approver) && !slices.ContainsFunc(counted, approver.is) {
			counted = append(counted, approver)
		}
	}
	return counted
}

func (r Requirement) improvedBy(approvers []Reviewer, newcomer Reviewer) bool {
	return r.needsSecond(approvers) || r.openSeats(append(slices.Clip(approvers), newcomer)) < r.openSeats(approvers)
}

// needsSecond reports whether an editor has filled every seat alone. Any other eligible person can then second them.
func (r Requirement) needsSecond(approvers []Reviewer) bool {
	return len(approvers) == 1 && approvers[0].Editor && !r.EditorAlone && r.openSeats(approvers) == 0
}

func (v Reviewer) fits(group string) bool {
	return group == AnyReviewer || slices.Contains(v.Groups, group)
}

func (v Reviewer) is(other Reviewer) bool { return v.ID == other.ID }

// AtLeast returns the requirement that is met only where both r and floor are.
// It has r's rules, and those of floor that they do not imply.
func (r Requirement) AtLeast(floor Requirement) Requirement {
	kept := slices.DeleteFunc(slices.Clone(floor.Rules), func(rule Rule) bool { return slices.ContainsFunc(r.Rules, rule.impliedBy) })
	// A milder rule would add no seat, but would let more people see and reject the action.
	own := slices.DeleteFunc(slices.Clone(r.Rules), func(rule Rule) bool { return slices.ContainsFunc(kept, rule.impliedBy) })
	return Requirement{
		Rules:        append(own, kept...),
		SelfApproval: r.SelfApproval && floor.SelfApproval,
		EditorAlone:  r.EditorAlone && floor.EditorAlone,
	}
}

// Equal reports whether two rules have the same name and seats.
func (rule Rule) Equal(other Rule) bool {
	return rule.Name == other.Name && slices.Equal(rule.Seats, other.Seats)
}

// impliedBy reports whether whoever fills the other rule's seats also fills this one's.
func (rule Rule) impliedBy(other Rule) bool {
	holders := make([]Reviewer, len(other.Seats))
	for i, group := range other.Seats {
		holders[i].Groups = []string{group}
	}
	return rule.assign(holders).open() == 0
}
