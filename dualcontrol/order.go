package dualcontrol

import "slices"

// Order decides who may approve next. It never decides whether the approvals suffice.

// InOrder reports whether the rule opens its seats one step at a time.
func (rule Rule) InOrder() bool { return len(rule.Steps) > 0 }

// InOrder reports whether any rule is.
func (r Requirement) InOrder() bool { return slices.ContainsFunc(r.Rules, Rule.InOrder) }

// Step returns the first step that has an open seat. It is 0 if none has, or the rule is not in order.
func (a Assignment) Step() int {
	if i := slices.IndexFunc(a.Seats, func(seat Seat) bool { return !seat.Taken }); i >= 0 {
		return a.Seats[i].Step
	}
	return 0
}

// mustWait reports whether the newcomer's approval would fill a step before its turn.
// A person whose turn has come in one group is not kept waiting by being in another.
func (r Requirement) mustWait(approvers []Reviewer, newcomer Reviewer) bool {
	if !r.InOrder() {
		return false
	}
	ordered := r.ordersThatHold(approvers)
	if !jumpsAhead(ordered, approvers, newcomer) {
		return false
	}
	return !slices.ContainsFunc(r.Groups(), func(group string) bool {
		member := r.memberOf(group)
		inTurn := slices.ContainsFunc(ordered, func(rule Rule) bool { return rule.inTurn(approvers, member) })
		return newcomer.fits(group) && inTurn && !jumpsAhead(ordered, approvers, member)
	})
}

// ordersThatHold returns the rules whose order is kept. Where orders contradict each other, so that no one could go next, the later rules give way.
func (r Requirement) ordersThatHold(approvers []Reviewer) []Rule {
	ordered := slices.DeleteFunc(slices.Clone(r.Rules), func(rule Rule) bool { return !rule.InOrder() })
	canGo := func(group string) bool {
		return slices.Contains(r.newcomers(approvers), group) && !jumpsAhead(ordered, approvers, r.memberOf(group))
	}
	for len(ordered) > 1 && !slices.ContainsFunc(nextInLine(ordered, approvers), canGo) {
		ordered = ordered[:len(ordered)-1]
	}
	return ordered
}

// nextInLine lists, for each rule, the group of its first open seat.
func nextInLine(ordered []Rule, approvers []Reviewer) (groups []string) {
	for _, rule := range ordered {
		seats := rule.assign(approvers).Seats
		if i := slices.IndexFunc(seats, func(seat Seat) bool { return !seat.Taken }); i >= 0 {
			groups = append(groups, seats[i].Group)
		}
	}
	return groups
}

// jumpsAhead reports whether the newcomer would fill a seat of one of the rules, but only in a step that is not open yet.
func jumpsAhead(ordered []Rule, approvers []Reviewer, newcomer Reviewer) bool {
	return slices.ContainsFunc(ordered, func(rule Rule) bool {
		fills := rule.assign(append(slices.Clip(approvers), newcomer)).open() < rule.assign(approvers).open()
		return fills && !rule.inTurn(approvers, newcomer)
	})
}

// inTurn reports whether the newcomer leaves fewer seats open by taking one in the present step, or in an earlier one whose holder can move on.
func (rule Rule) inTurn(approvers []Reviewer, newcomer Reviewer) bool {
	now := rule.assign(approvers)
	for i, seat := range now.Seats {
		if seat.Step > now.Step() || (!newcomer.fits(seat.Group) && !rule.Escalation.admits(newcomer)) {
			continue
		}
		rest := Rule{Seats: slices.Concat(rule.Seats[:i], rule.Seats[i+1:]), Escalation: rule.Escalation}
		if rest.assign(approvers).open() < now.open() {
			return true
		}
	}
	return false
}
