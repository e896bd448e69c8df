package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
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
	Facts Facts
}

// Try takes a call through the same steps as a worker does, short of its run's limits and grants.
// A refusal is an outcome. The error is an *UnavailableError, or that of totals.
func (p *Policy) Try(ctx context.Context, proposal Proposal, reader Reader, totals Totals) (Outcome, error) {
	return p.try(ctx, proposal, reader, totals, &progress{})
}

func (p *Policy) try(ctx context.Context, proposal Proposal, reader Reader, totals Totals, reached *progress) (Outcome, error) {
	a, err := p.assess(ctx, proposal, reader, reached)
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		return Outcome{Verdict: Verdict{Decision: Deny}, Code: refusal.Code, Message: refusal.Reason}, nil
	}
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Facts: a.Facts}
	outcome.Verdict, err = a.decide(func(c candidate) (Usage, error) { return totals(c.rule.name, c.limit.Bucket, a.Facts.currency()) })
	for _, reason := range outcome.Reasons {
		outcome.Message = strings.TrimSpace(outcome.Message + " " + reason.Message)
	}
	switch outcome.Decision {
	case Ask:
		outcome.Code = api.CodeApprovalRequired
	case Deny:
		outcome.Code, outcome.Message = api.CodePolicyViolation, outcome.Denial()
	}
	return outcome, err
}

func (f Facts) currency() string {
	if f.Amount == nil {
		return ""
	}
	return f.Amount.Currency
}

// Stored is a Reader that answers from an action's stored facts, which are nil if it has none.
type Stored struct{ Facts *Facts }

// Read implements Reader.
func (s Stored) Read(ctx context.Context, request Request) (Document, error) {
	if s.Facts == nil {
		return Document{}, errNotRecalled
	}
	return Recall(s.Facts.Targets).Read(ctx, request)
}

// Inspect implements Reader. A call that has facts got past the worker's own look at the disk or the address.
func (s Stored) Inspect(_ context.Context, call Call) (Document, error) {
	switch {
	case s.Facts == nil || !slices.Equal(s.Facts.Call.Workspace().Keys(), call.Workspace().Keys()):
		return Document{}, errNotRecalled
	case len(s.Facts.Targets) > 0:
		return Document{Body: s.Facts.Targets[0].Document}, nil
	}
	return Document{}, nil
}

// Share is an action's place in the total of one `over` rule.
type Share struct {
	Rule   string
	Bucket Bucket
	Window time.Duration
}

// Shares returns the totals that an action counts towards, going by targets that were read earlier.
func (p *Policy) Shares(proposal Proposal, targets []Target) []Share {
	var shares []Share
	for _, r := range p.rules {
		if r.over == nil || !r.covers(proposal.Tool, proposal.Profile) {
			continue
		}
		if bucket, ok := p.BucketOf(r.over.perID(), proposal, targets); ok {
			shares = append(shares, Share{Rule: r.name, Bucket: bucket, Window: r.over.window})
		}
	}
	return shares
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
