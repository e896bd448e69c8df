package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/calls"
)

// Totals returns what the earlier actions in one currency add up to, for one `over` rule.
type Totals func(rule string, bucket Bucket, currency string) (Usage, error)

// Outcome is the policy's whole answer to a call, whichever step gave it.
type Outcome struct {
	Verdict
	// Code is empty for a call that is allowed.
	Code api.Code
	// Message is the refusal, or what the deciding rules say.
	Message string
	// Facts is empty if the call was refused before the rules' verdict.
	Facts calls.Facts
}

// Try takes a call through the same steps as a worker does, short of its run's limits and grants.
// A refusal is an outcome. The error is an *UnavailableError, a fault of the fixtures, or that of totals.
func (p *Policy) Try(ctx context.Context, proposal Proposal, reader Reader, totals Totals) (Outcome, error) {
	return p.try(ctx, proposal, reader, totals, &progress{})
}

func (p *Policy) try(ctx context.Context, proposal Proposal, reader Reader, totals Totals, reached *progress) (Outcome, error) {
	a, err := p.assess(ctx, proposal, reader, reached)
	if refusal, refused := errors.AsType[*calls.Refusal](err); refused {
		return Outcome{Verdict: Verdict{Decision: Deny}, Code: refusal.Code, Message: refusal.Reason}, nil
	}
	if err != nil {
		return Outcome{}, plainly(err)
	}
	outcome := Outcome{Facts: a.Facts}
	outcome.Verdict, err = a.decide(func(c candidate) (Usage, error) { return totals(c.rule.name, c.limit.Bucket, a.Facts.Currency()) })
	for _, reason := range outcome.Reasons {
		outcome.Message = strings.TrimSpace(outcome.Message + " " + reason.Message)
	}
	switch outcome.Decision {
	case Ask:
		outcome.Code = api.CodeApprovalRequired
	case Deny:
		outcome.Code, outcome.Message = api.CodePolicyViolation, outcome.Denial()
	}
	return outcome, plainly(err)
}

// Approvers is who must approve: a group for each person, in order, if no one is in two groups.
type Approvers []string

// ApproversOf merges the seats of a requirement's rules, since one approval can serve several.
func ApproversOf(requirement dualcontrol.Requirement) Approvers {
	var merged Approvers
	people := 0
	for _, r := range requirement.Rules {
		people = max(people, len(r.Seats))
		for _, group := range r.Seats {
			if group != dualcontrol.AnyReviewer && merged.count(group) < Approvers(r.Seats).count(group) {
				merged = append(merged, group)
			}
		}
	}
	slices.Sort(merged)
	return append(merged, slices.Repeat(Approvers{dualcontrol.AnyReviewer}, max(people-len(merged), 0))...)
}

func (a Approvers) count(group string) (n int) {
	for _, seat := range a {
		if seat == group {
			n++
		}
	}
	return n
}

func (a Approvers) String() string {
	var parts []string
	for _, group := range slices.Compact(slices.Clone(a)) {
		from := group
		if group == dualcontrol.AnyReviewer {
			from = "any group"
		}
		parts = append(parts, fmt.Sprintf("%d from %s", a.count(group), from))
	}
	if parts == nil {
		return "no one"
	}
	return strings.Join(parts, " and ")
}
