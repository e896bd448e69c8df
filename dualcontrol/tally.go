package dualcontrol

import "slices"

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
	// Wanted lists the groups from which one more approval would fill a seat.
	Wanted []string
	Rules  []Assignment
}

// Assignment is who sits where in one rule.
type Assignment struct {
	Rule  string
	Seats []Seat
}

// Seat is one place in a rule.
type Seat struct {
	Group string
	Taken bool
	// Holder is the id of the reviewer who has taken the seat.
	Holder string
}

// Tally seats the approvers afresh, so the order of their votes never decides whether it is met.
func (r Requirement) Tally(approvers []Reviewer) Tally {
	approvers = r.counted(approvers)
	tally := Tally{Given: len(approvers)}
	for _, rule := range r.Rules {
		assignment := rule.assign(approvers)
		tally.Rules = append(tally.Rules, assignment)
		tally.Missing = max(tally.Missing, assignment.open())
	}
	if tally.NeedsSecond = r.needsSecond(approvers); tally.NeedsSecond {
		tally.Missing = 1
	}
	tally.Met = tally.Given > 0 && tally.Missing == 0

	fromGroups := 0
	for _, group := range r.Groups() {
		if r.improvedBy(approvers, Reviewer{Groups: []string{group}}) {
			tally.Wanted = append(tally.Wanted, group)
		}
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
		best := slices.MinFunc(r.Groups(), func(a, b string) int { return openWith(a) - openWith(b) })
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

// assign finds a maximum matching of seats to approvers by augmenting paths.
// A seat once taken stays taken, so filling the group seats first leaves open
// the seats that the most people can take.
func (rule Rule) assign(approvers []Reviewer) Assignment {
	seats := make([]Seat, len(rule.Seats))
	for i, group := range rule.Seats {
		seats[i].Group = group
	}
	seatOf := slices.Repeat([]int{-1}, len(approvers))

	var fill func(seat int, asked []bool) bool
	fill = func(seat int, asked []bool) bool {
		for i, approver := range approvers {
			if asked[i] || !approver.fits(seats[seat].Group) {
				continue
			}
			asked[i] = true
			if seatOf[i] < 0 || fill(seatOf[i], asked) {
				seatOf[i] = seat
				seats[seat].Taken, seats[seat].Holder = true, approver.ID
				return true
			}
		}
		return false
	}
	for _, groupSeats := range []bool{true, false} {
		for seat, group := range rule.Seats {
			if (group != AnyReviewer) == groupSeats {
				fill(seat, make([]bool, len(approvers)))
			}
		}
	}
	return Assignment{Rule: rule.Name, Seats: seats}
}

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
