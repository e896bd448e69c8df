package policy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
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
		if obstacle := supposedObstacle(outcome.Requirement, proposal.OnBehalfOf); obstacle != "" {
			outcome.Decision, outcome.Code, outcome.Message = Deny, api.CodeNoApprover, obstacle
		}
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
		if dualcontrol.IsPerson(group) {
			parts = append(parts, group)
		} else {
			parts = append(parts, fmt.Sprintf("%d from %s", a.count(group), from))
		}
	}
	if parts == nil {
		return "no one"
	}
	return strings.Join(parts, " and ")
}

// Steps reads "1 from leads, then 1 from finance", and is empty for a rule that is not in order.
func Steps(rule dualcontrol.Rule) string {
	var steps []string
	first := 0
	for seat, step := range rule.Steps {
		if end := seat + 1; end == len(rule.Steps) || rule.Steps[end] != step {
			steps, first = append(steps, Approvers(rule.Seats[first:end]).String()), end
		}
	}
	return strings.Join(steps, ", then ")
}

// maxShown is how many characters of one value an explanation shows.
const maxShown = 120

type step int

const (
	stepAdmit step = iota
	stepScreen
	stepTargets
	stepChecks
	stepCall
	stepRules
)

var stepNames = [stepRules]string{"profile and schema", "input screen", "guards and targets", "amount and requirements", "summary and call"}

// progress is how far an assessment got, and what it had found by then.
type progress struct {
	step    step
	scope   *scope
	targets []calls.Target
	facts   calls.Facts
}

// Explanation is an outcome, and the way to it. Its notes and its message are masked.
type Explanation struct {
	Outcome
	// Steps ends with the one that stopped the call, if one did. Matches is then empty.
	Steps, Matches []Note
}

// Note says whether a step passed or a rule matched, and why.
type Note struct {
	Name  string
	Holds bool
	Why   []string
}

// explainer words what one assessment found.
type explainer struct {
	progress
	reader Reader
	totals Totals
	mask   mask.Mask
}

// Explain is Try with the reasons. With an error, it still explains as much as it can.
func (p *Policy) Explain(ctx context.Context, proposal Proposal, reader Reader, totals Totals, hide mask.Mask) (Explanation, error) {
	e := &explainer{reader: reader, totals: totals, mask: hide}
	outcome, err := p.try(ctx, proposal, reader, totals, &e.progress)
	outcome.Message = hide.Text(outcome.Message)
	explanation := Explanation{Outcome: outcome}
	for at := range min(e.step+1, stepRules) {
		explanation.Steps = append(explanation.Steps, Note{Name: stepNames[at], Holds: at < e.step, Why: e.ofStep(at)})
	}
	if e.step < stepRules {
		return explanation, err
	}
	for _, r := range p.rules {
		explanation.Matches = append(explanation.Matches, e.ofRule(ctx, r))
	}
	for _, name := range outcome.Rules {
		if p.rule(name) == nil {
			explanation.Matches = append(explanation.Matches, Note{Name: name, Holds: true, Why: []string{"Twokey's own rule, which says ask"}})
		}
	}
	return explanation, err
}

func (e *explainer) ofStep(at step) (why []string) {
	switch {
	case at == stepTargets:
		for _, target := range e.targets {
			why = append(why, target.Name+" is "+e.shown(target.Document))
		}
	case at == stepChecks:
		if amount := e.scope.settled.amount; amount != nil {
			why = append(why, "the amount is "+e.mask.Text(money.Decimal(money.Major(*amount)))+" "+amount.Currency)
		}
		for _, c := range e.scope.tool.checks {
			holds, words := e.ofCondition(c.that)
			if why = append(why, "require "+words); !holds {
				break
			}
		}
	case at == stepCall && e.step > at:
		why = append(why, e.mask.Text(e.facts.Summary))
	}
	return why
}

// ofRule puts the rule to the assessment's own test, alone, so that one rule's error hides no other's answer.
func (e *explainer) ofRule(ctx context.Context, r *rule) Note {
	note, proposal := Note{Name: r.name}, e.scope.proposal
	add := func(format string, args ...any) Note {
		note.Why = append(note.Why, fmt.Sprintf(format, args...))
		return note
	}
	switch {
	case !slices.Contains(r.tools, proposal.Tool):
		return add("it does not cover the tool %s", proposal.Tool)
	case !r.covers(proposal.Tool, proposal.Profile):
		return add("it does not cover the profile %s", proposal.Profile)
	}
	if _, err := r.appliedTo(e.scope.tool); err != nil {
		return add("error: %v", err)
	}
	holds, words := true, ""
	if r.when != nil {
		holds, words = e.ofCondition(r.when)
		add("when %s", words)
	}
	alone := &Assessment{Facts: e.facts}
	switch err := alone.consider(ctx, e.reader, r, e.scope); {
	case err != nil:
		return add("error: %s", e.mask.Text(plainly(err).Error()))
	case !holds:
		return note
	case len(alone.candidates) == 0:
		return add("its hook says allow, which leaves the decision to the other rules")
	}
	c := alone.candidates[0]
	if c.limit != nil {
		earlier, err := e.totals(r.name, c.limit.Bucket, e.facts.Currency())
		if err != nil {
			return add("error: %v", err)
		}
		if !r.over.exceeded(earlier, e.facts.Amount) {
			return add("over: %s", e.ofTotal(r.over, earlier, "within"))
		}
		add("over: %s", e.ofTotal(r.over, earlier, "past"))
	}
	for seat, source := range c.demand.NamedBy {
		if source != "" {
			add("`%s` names %s", oneLine(source), e.mask.Text(c.demand.Seats[seat]))
		}
	}
	note.Holds = true
	return add("it says %s", c.decision)
}

func (e *explainer) ofTotal(o *over, earlier Usage, relation string) string {
	before, total, limit, unit := big.NewRat(earlier.Count, 1), big.NewRat(earlier.Count+1, 1), big.NewRat(int64(o.count), 1), "actions"
	if o.amount != nil {
		limit, unit = o.amount, e.facts.Currency()
		before = money.Major(api.Amount{Minor: earlier.Minor, Currency: unit})
		total.Add(before, money.Major(*e.facts.Amount))
	}
	words := fmt.Sprintf("%s earlier and this one make %s %s in %s, %s the limit of %s",
		money.Decimal(before), e.mask.Text(money.Decimal(total)), unit, Span(o.window), relation, money.Decimal(limit))
	if o.per != nil {
		words += ", for " + e.valueOf(o.per)
	}
	return words
}

func (e *explainer) ofCondition(condition *expression) (bool, string) {
	holds, err := e.scope.holds(condition)
	words := fmt.Sprintf("`%s` is %t", oneLine(condition.Source), holds)
	if err != nil {
		words = fmt.Sprintf("`%s` fails", oneLine(condition.Source))
	}
	var values []string
	for _, input := range condition.Inputs() {
		values = append(values, e.valueOf(&expression{Expr: input}))
	}
	if values != nil {
		words += ", with " + strings.Join(values, ", ")
	}
	return holds, words
}

func (e *explainer) valueOf(input *expression) string {
	value, err := e.scope.json(input)
	if err != nil {
		return oneLine(input.Source) + " absent"
	}
	if strings.HasPrefix(input.Source, expr.Args) {
		// A sensitive argument is hidden whole, with its switches and its shape, which masking by value leaves.
		arguments, _ := expr.FromJSON(e.mask.Arguments(e.scope.proposal.Arguments))
		if masked, err := e.scope.with(expr.Args, arguments).json(input); err != nil || !bytes.Equal(masked, value) {
			value = canon.Marshal(mask.Hidden)
		}
	}
	return oneLine(input.Source) + " = " + e.shown(value)
}

// shown masks before it cuts, since the mask would miss part of a value.
func (e *explainer) shown(document []byte) string {
	return truncate(string(e.mask.Document(document)), maxShown)
}

// truncate cuts text to at most that many characters.
func truncate(text string, most int) string {
	runes := []rune(text)
	if len(runes) > most {
		runes = append(runes[:most-1], '…')
	}
	return string(runes)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
