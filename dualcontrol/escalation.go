package dualcontrol

import (
	"math"
	"slices"
	"time"
)

// Escalation also opens a rule's seats to a group, once the action has waited. The zero Escalation never happens.
type Escalation struct {
	AfterMillis int64  `json:"after_ms"`
	To          string `json:"to"`
}

// After is how long the action waits first.
func (e Escalation) After() time.Duration { return time.Duration(e.AfterMillis) * time.Millisecond }

// Due reports whether it has happened to an action that has waited so long.
func (e Escalation) Due(waited time.Duration) bool { return e.To != "" && waited >= e.After() }

// admits goes by the time of the reviewer's approval, so that the clock alone never turns one into a seat.
func (e Escalation) admits(v Reviewer) bool {
	return e.Due(v.Waited) && slices.Contains(v.Groups, e.To)
}

// At returns the requirement of an action that has waited so long.
func (r Requirement) At(waited time.Duration) Requirement {
	r.Waited = waited
	return r
}

// EveryGroup is Groups once every rule has escalated.
func (r Requirement) EveryGroup() []string { return r.At(math.MaxInt64).Groups() }

// NextEscalation returns the first that has yet to happen, or the zero one.
func (r Requirement) NextEscalation() (next Escalation) {
	for _, rule := range r.Rules {
		if e := rule.Escalation; e.To != "" && !e.Due(r.Waited) && (next.To == "" || e.AfterMillis < next.AfterMillis) {
			next = e
		}
	}
	return next
}

// StandIns lists the groups that have no seat of their own, and that some rule escalates to.
func (r Requirement) StandIns() []string {
	seated := r.seatGroups()
	return slices.DeleteFunc(r.EveryGroup(), func(group string) bool { return slices.Contains(seated, group) })
}
