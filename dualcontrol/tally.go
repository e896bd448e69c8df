package dualcontrol

import (
	"cmp"
	"slices"
)

// Tally is the best assignment of approvers to seats.
type Tally struct {
	// Met is true when every seat of every rule is taken, and not by an editor alone.
	Met bool
	// NeedsSecond is true when only that last condition fails.
	NeedsSecond bool
	// Given counts the approvals that hold.
	Given int
	// Missing is how many more approvals suffice, if each comes from a person in one group.
	// It is the fewest, unless approvers in several groups can change seats in several rules.
	Missing int
	// Wanted lists the groups and people from whom one more approval would fill a seat, and whose turn it is.
	Wanted []string
	Rules  []Assignment
}

// Assignment is who sits where in one rule.
type Assignment struct {
	Rule  string
	Seats []Seat
	// Escalation is the rule's, and Escalated is true once it has happened.
	Escalation Escalation
	Escalated  bool
}

// Seat is one place in a rule.
type Seat struct {
	Group string
	// Step is 0 unless the rule is in order.
	Step  int
	Taken bool
	// Holder is the id of the reviewer who has taken the seat.
	Holder string
	// StandIn is true if only the escalation gives them the seat.
	StandIn bool
}

// Tally seats the approvers afresh, so the order of their votes never decides whether it is met.
func (r Requirement) Tally(approvers []Reviewer) Tally {
	approvers = r.counted(approvers)
	tally := Tally{Given: len(approvers)}
	for _, rule := range r.Rules {
		assignment := rule.assign(approvers)
		assignment.Escalated = rule.Escalation.Due(r.Waited)
		tally.Rules = append(tally.Rules, assignment)
		tally.Missing = max(tally.Missing, assignment.open())
	}
	if tally.NeedsSecond = r.needsSecond(approvers); tally.NeedsSecond {
		tally.Missing = 1
	}
	tally.Met = tally.Given > 0 && tally.Missing == 0

	for _, group := range r.newcomers(approvers) {
		if !r.mustWait(approvers, r.memberOf(group)) {
			tally.Wanted = append(tally.Wanted, group)
		}
	}
	fromGroups := 0
	for _, group := range r.seatGroups() {
		if group != AnyReviewer {
			fromGroups += mostOpen(tally.Rules, group)
		}
	}
	if fromGroups > tally.Missing {
		tally.Missing = min(fromGroups, r.greedyMissing(approvers))
	}
	return tally
}

// Counted returns the ids of the approvers on whom the tally rests: those who hold a seat, and one who seconds an editor.
// Any other is eligible at most, as when a disabled approver returns after a colleague has taken the seat.
func (r Requirement) Counted(approvers []Reviewer) (ids []string) {
	approvers = r.counted(approvers)
	var seated, others []Reviewer
	for _, approver := range approvers {
		holds := func(seat Seat) bool { return seat.Taken && seat.Holder == approver.ID }
		if slices.ContainsFunc(r.Rules, func(rule Rule) bool { return slices.ContainsFunc(rule.assign(approvers).Seats, holds) }) {
			seated = append(seated, approver)
		} else {
			others = append(others, approver)
		}
	}
	if r.needsSecond(seated) && len(others) > 0 {
		seated = append(seated, others[0])
	}
	for _, approver := range seated {
		ids = append(ids, approver.ID)
	}
	return ids
}

// greedyMissing counts the people it takes to fill every seat, always calling on the group that fills the most.
// Unlike a count of open seats, it sees that an approver in two groups can make room.
func (r Requirement) greedyMissing(approvers []Reviewer) int {
	joined := slices.Clone(approvers)
	for r.openSeats(joined) > 0 {
		openWith := func(group string) int { return r.openSeats(append(joined, Reviewer{Groups: []string{group}})) }
		best := slices.MinFunc(r.seatGroups(), func(a, b string) int { return openWith(a) - openWith(b) })
		joined = append(joined, Reviewer{Groups: []string{best}})
	}
	return len(joined) - len(approvers)
}

func (r Requirement) openSeats(approvers []Reviewer) int {
	open := 0
	for _, rule := range r.Rules {
		open += rule.assign(approvers).open()
	}
	return open
}

// Unfilled returns the rule with every seat open.
func (rule Rule) Unfilled() Assignment {
	seats := make([]Seat, len(rule.Seats))
	for i, group := range rule.Seats {
		seats[i].Group = group
		if rule.InOrder() {
			seats[i].Step = rule.Steps[i]
		}
	}
	return Assignment{Rule: rule.Name, Seats: seats, Escalation: rule.Escalation}
}

// assign finds a maximum matching of seats to approvers by augmenting paths. A seat once taken stays taken.
// So filling them in turn leaves open the latest steps, and within a step the seats that the most people can take.
func (rule Rule) assign(approvers []Reviewer) Assignment {
	assignment := rule.Unfilled()
	seats, seatOf := assignment.Seats, slices.Repeat([]int{-1}, len(approvers))

	var fill func(seat int, asked []bool) bool
	fill = func(seat int, asked []bool) bool {
		for _, standIn := range []bool{false, true} {
			for i, approver := range approvers {
				if asked[i] || approver.fits(seats[seat].Group) == standIn || (standIn && !rule.Escalation.admits(approver)) {
					continue
				}
				asked[i] = true
				if seatOf[i] < 0 || fill(seatOf[i], asked) {
					seatOf[i] = seat
					seats[seat].Taken, seats[seat].Holder, seats[seat].StandIn = true, approver.ID, standIn
					return true
				}
			}
		}
		return false
	}
	turns := make([]int, len(seats))
	for i := range turns {
		turns[i] = i
	}
	slices.SortStableFunc(turns, func(a, b int) int {
		return cmp.Or(seats[a].Step-seats[b].Step, breadth(seats[a].Group)-breadth(seats[b].Group))
	})
	for _, seat := range turns {
		fill(seat, make([]bool, len(approvers)))
	}
	return assignment
}

// breadth ranks a seat by how many people can take it.
func breadth(group string) int {
	switch {
	case IsPerson(group):
		return 0
	case group != AnyReviewer:
		return 1
	}
	return 2
}

// Filled reports whether every seat is taken.
func (a Assignment) Filled() bool { return a.open() == 0 }

func (a Assignment) open() int {
	return a.count(func(seat Seat) bool { return !seat.Taken })
}

func (a Assignment) count(match func(Seat) bool) int {
	n := 0
	for _, seat := range a.Seats {
		if match(seat) {
			n++
		}
	}
	return n
}

// mostOpen returns the most seats that any one rule has open for a group.
func mostOpen(assignments []Assignment, group string) int {
	most := 0
	for _, assignment := range assignments {
		most = max(most, assignment.count(func(seat Seat) bool { return !seat.Taken && seat.Group == group }))
	}
	return most
}
