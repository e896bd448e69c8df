// Package dualcontrol decides who may vote on an action and whether the votes suffice.
// Everything here is a pure function.
package dualcontrol

import (
	"errors"
	"slices"
	"time"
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
	// Waited is how long the action has been in review, which decides the rules that have escalated. It is not stored.
	Waited time.Duration `json:"-"`
}

// Rule is a set of seats, each to be taken by a different person.
type Rule struct {
	Name string `json:"name"`
	// Seats holds, for each seat, the group that may take it, or the address of the one person who may.
	Seats []string `json:"seats"`
	// Steps holds each seat's step, from 1 and in the seats' order. It is empty if all are open at once.
	Steps []int `json:"steps,omitempty"`
	// NamedBy holds, for each seat, the expression that named its person, or "". It is empty if no seat has one.
	NamedBy    []string   `json:"named_by,omitempty"`
	Escalation Escalation `json:"escalation,omitzero"`
}

// Reviewer is an active person with the reviewer role.
type Reviewer struct {
	ID     string
	Groups []string
	// Addresses holds those by which a seat can name them.
	Addresses []string
	// Waited is how long the action had been in review when they approved.
	Waited time.Duration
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
	ErrNotTheirTurn    = errors.New("an earlier step is still open")
)

// OneReviewer returns the requirement that any one reviewer, other than a requester, approves.
func OneReviewer() Requirement {
	return Requirement{Rules: []Rule{{Seats: []string{AnyReviewer}}}}
}

// Groups lists the groups and people that have a seat, in order of first mention, and then the groups that rules have escalated to.
func (r Requirement) Groups() []string {
	groups := r.seatGroups()
	for _, rule := range r.Rules {
		if rule.Escalation.Due(r.Waited) && !slices.Contains(groups, rule.Escalation.To) {
			groups = append(groups, rule.Escalation.To)
		}
	}
	return slices.DeleteFunc(groups, func(group string) bool { return group == NoOne })
}

func (r Requirement) seatGroups() (groups []string) {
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
	reviewer.Waited = r.Waited
	return r.hasSeatFor(reviewer)
}

func (r Requirement) hasSeatFor(reviewer Reviewer) bool {
	return slices.ContainsFunc(r.Rules, func(rule Rule) bool {
		return slices.ContainsFunc(rule.Seats, reviewer.fits) || rule.Escalation.admits(reviewer)
	})
}

// CheckApproval returns nil if the reviewer's approval would fill a seat that
// the best assignment of the earlier approvers leaves open, and it is their turn.
func (r Requirement) CheckApproval(approvers []Reviewer, reviewer Reviewer) error {
	reviewer.Waited = r.Waited
	switch {
	case r.bars(reviewer):
		return ErrSelfApproval
	case !r.Eligible(reviewer):
		return ErrNotEligible
	case slices.ContainsFunc(approvers, reviewer.is):
		return ErrAlreadyApproved
	case !r.improvedBy(r.counted(approvers), reviewer):
		return ErrNoOpenSeat
	case r.mustWait(r.counted(approvers), reviewer):
		return ErrNotTheirTurn
	}
	return nil
}

func (r Requirement) bars(reviewer Reviewer) bool { return reviewer.Requester && !r.SelfApproval }

// counted returns the approvers who count, each once.
func (r Requirement) counted(approvers []Reviewer) []Reviewer {
	var counted []Reviewer
	for _, approver := range approvers {
		if r.hasSeatFor(approver) && !r.bars(approver) && !slices.ContainsFunc(counted, approver.is) {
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
	return group == AnyReviewer || slices.Contains(v.Groups, group) || slices.Contains(v.Addresses, group)
}

// memberOf is someone who approves now, and is in one group only.
func (r Requirement) memberOf(group string) Reviewer {
	return Reviewer{Groups: []string{group}, Waited: r.Waited}
}

// newcomers lists the groups and people from whom one more approval would fill a seat, whosever turn it is.
func (r Requirement) newcomers(approvers []Reviewer) []string {
	return slices.DeleteFunc(r.Groups(), func(group string) bool {
		hasApproved := slices.ContainsFunc(approvers, func(v Reviewer) bool { return slices.Contains(v.Addresses, group) })
		return hasApproved || !r.improvedBy(approvers, r.memberOf(group))
	})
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

// Equal reports whether two rules have the same name, and ask the same.
func (rule Rule) Equal(other Rule) bool {
	return rule.Name == other.Name && rule.sameSteps(other) && rule.Escalation == other.Escalation
}

func (rule Rule) sameSteps(other Rule) bool {
	return slices.Equal(rule.Seats, other.Seats) && slices.Equal(rule.Steps, other.Steps)
}

// impliedBy reports whether whoever fills the other rule's seats also fills this one's, and in its order.
func (rule Rule) impliedBy(other Rule) bool {
	if rule.InOrder() && !rule.sameSteps(other) {
		return false
	}
	if escalation := other.Escalation; escalation.To != "" {
		standIn := Reviewer{Groups: []string{escalation.To}, Waited: escalation.After()}
		if !rule.Escalation.admits(standIn) && slices.ContainsFunc(rule.Seats, func(group string) bool { return !standIn.fits(group) }) {
			return false
		}
	}
	holders := make([]Reviewer, len(other.Seats))
	for i, group := range other.Seats {
		holders[i].Groups = []string{group}
	}
	return rule.assign(holders).open() == 0
}
