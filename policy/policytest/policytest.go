// Package policytest runs a file of test cases against a policy, for `twokey policy test`.
package policytest

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// Table is a file of tests for a policy.
type Table struct {
	// Policy is the path of the policy file, from the table's folder, or empty.
	Policy string
	Cases  []Case
}

// Case is one call, the world that it is made in, and what the policy must say.
type Case struct {
	Name string
	Line int

	proposal policy.Proposal
	fixtures policy.Fixtures
	want     expectation
}

// expectation holds a decision. Any other part may be unset, and is then not compared.
type expectation struct {
	decision  policy.Decision
	code      api.Code
	rules     []string
	approvers policy.Approvers
	approvals int
	passkey   *bool
	slack     *bool
	amount    *big.Rat
	currency  string
	message   string
	// seats is approvers in the order given.
	seats      []string
	inOrder    *bool
	escalation string
}

// outcomeCodes lists every code that an Outcome can have.
var outcomeCodes = []string{
	string(api.CodeApprovalRequired), string(api.CodeToolNotAllowed), string(api.CodeInvalidArguments), string(api.CodeTargetNotFound),
	string(api.CodeInvalidAmount), string(api.CodeRequirementFailed), string(api.CodePolicyViolation), string(api.CodePolicyError),
	string(api.CodeNoApprover),
}

const maxApprovals = 1_000_000_000

var caseNamePattern = regexp.MustCompile(`^.+$`)

// Load reads a table of tests. Its error is always policy.Problems.
func Load(source []byte) (*Table, error) {
	table := &Table{}
	if problems := yamltree.Read(source, table.load); len(problems) > 0 {
		return nil, policy.Problems(problems)
	}
	return table, nil
}

func (t *Table) load(file yamltree.Field) {
	t.Policy = file.Only("policy", "cases").Get("policy").Text()
	for _, f := range file.Get("cases").Required().SomeItems() {
		c := loadCase(f)
		if c.Name != "" && slices.ContainsFunc(t.Cases, func(other Case) bool { return other.Name == c.Name }) {
			f.Fail("another case is named %q", c.Name)
		}
		t.Cases = append(t.Cases, c)
	}
}

func loadCase(f yamltree.Field) Case {
	f.Only("name", "profile", "tool", "arguments", "agent", "run", "task", "on_behalf_of", "reason", "untrusted",
		"submitted_at", "now", "targets", "hooks", "earlier", "expect")
	c := Case{
		Name: f.Get("name").Required().Satisfying(caseNamePattern.MatchString, "one line of text"),
		Line: f.Line,
		proposal: policy.Proposal{
			Profile: f.Get("profile").Required().Text(), Tool: f.Get("tool").Required().Text(), Arguments: jsontext.Value("{}"),
			Agent: f.Get("agent").Text(), Run: f.Get("run").Text(), Task: f.Get("task").Text(), Reason: f.Get("reason").Text(),
			OnBehalfOf: policy.Requester(f.Get("on_behalf_of").Text()), Untrusted: f.Get("untrusted").Bool(false),
		},
		fixtures: policy.Fixtures{Targets: documents(f.Get("targets")), Hooks: documents(f.Get("hooks")), Earlier: map[string]*big.Rat{}},
	}
	submittedAt, now := loadTime(f.Get("submitted_at")), loadTime(f.Get("now"))
	c.proposal = c.proposal.At(cmp.Or(submittedAt, now), now)
	if arguments := f.Get("arguments"); len(arguments.Keys()) > 0 {
		c.proposal.Arguments = arguments.Node.JSON()
	}
	for _, name := range f.Get("earlier").Keys() {
		c.fixtures.Earlier[name] = f.Get("earlier").Get(name).Decimal()
	}
	if f.Get("expect").Required().Present() {
		c.want = loadExpectation(f.Get("expect"))
	}
	return c
}

func loadTime(f yamltree.Field) time.Time {
	at, err := policy.ParseTime(f.Text())
	if err != nil {
		f.Fail("%v", err)
	}
	return at
}

func documents(f yamltree.Field) map[string]jsontext.Value {
	byName := map[string]jsontext.Value{}
	for _, name := range f.Keys() {
		document := f.Get(name)
		if document.Node.Kind == yamltree.Null {
			document.Fail("has no value")
		}
		byName[name] = document.Node.JSON()
	}
	return byName
}

// loadExpectation reads a decision alone, or a mapping.
func loadExpectation(f yamltree.Field) expectation {
	if f.Node.Kind != yamltree.Mapping {
		return expectation{decision: policy.LoadDecision(f)}
	}
	f.Only("decision", "code", "rules", "approvers", "approvals", "in_order", "escalate", "passkey", "slack", "amount", "currency", "message")
	want := expectation{
		decision:  policy.LoadDecision(f.Get("decision").Required()),
		code:      api.Code(f.Get("code").OneOf(outcomeCodes...)),
		approvals: f.Get("approvals").Count(0, maxApprovals),
		amount:    f.Get("amount").Decimal(),
		message:   f.Get("message").Text(),
	}
	if f.Get("rules").Present() {
		want.rules = []string{}
	}
	for _, item := range f.Get("rules").Items() {
		want.rules = append(want.rules, item.Text())
	}
	if f.Get("passkey").Present() {
		want.passkey = new(f.Get("passkey").Bool(false))
	}
	if f.Get("slack").Present() {
		want.slack = new(f.Get("slack").Bool(false))
	}
	if f.Get("approvers").Present() {
		want.seats = policy.LoadSeats(f.Get("approvers"))
		want.approvers = policy.ApproversOf(dualcontrol.Requirement{Rules: []dualcontrol.Rule{{Seats: want.seats}}})
	}
	if f.Get("in_order").Present() {
		want.inOrder = new(f.Get("in_order").Bool(false))
	}
	if escalate := f.Get("escalate"); escalate.Present() {
		want.escalation = escalationText(policy.LoadEscalation(escalate))
	}
	if text, ok := f.Get("currency").Scalar(); ok {
		var err error
		if want.currency, err = money.Currency(text); err != nil {
			f.Get("currency").Fail("%v", err)
		}
	}
	if f.Get("message").Present() && want.message == "" {
		f.Get("message").Fail("must not be empty, since every message holds that")
	}
	for _, key := range []string{"approvers", "approvals", "in_order", "escalate", "passkey", "slack"} {
		if f.Get(key).Present() && want.decision != policy.Ask {
			f.Get(key).Fail("applies only with `decision: ask`")
		}
	}
	return want
}

// Result is how a case went. It passed if it has no faults.
type Result struct {
	Case
	Faults []string
}

// Run runs every case, and also returns the rules that matched in none.
func Run(ctx context.Context, p *policy.Policy, table *Table) (results []Result, unmatched []string) {
	matched := map[string]bool{}
	for _, c := range table.Cases {
		got, err := tryCase(ctx, p, c)
		if err != nil {
			results = append(results, Result{c, strings.Split(err.Error(), "\n")})
			continue
		}
		results = append(results, Result{c, c.want.faults(got)})
		for _, name := range got.Rules {
			matched[name] = true
		}
	}
	return results, slices.DeleteFunc(p.RuleNames(), func(name string) bool { return matched[name] })
}

func tryCase(ctx context.Context, p *policy.Policy, c Case) (policy.Outcome, error) {
	p, err := p.Supposing(c.proposal.Tool)
	if err != nil {
		return policy.Outcome{}, err
	}
	// A misspelt name is denied, and must not pass for the denial that the case is about.
	if profile := c.proposal.Profile; !p.HasProfile(profile) {
		return policy.Outcome{}, fmt.Errorf("no profile is named %q%s", profile, yamltree.Suggest(profile, p.Outline().Profiles))
	}
	if tool := c.proposal.Tool; c.want.code != api.CodeToolNotAllowed && !slices.Contains(p.ToolNames(), tool) {
		return policy.Outcome{}, fmt.Errorf("no tool is named %q%s", tool, yamltree.Suggest(tool, p.ToolNames()))
	}
	if err := p.CheckFixtures(c.proposal.Tool, c.fixtures); err != nil {
		return policy.Outcome{}, err
	}
	return p.Try(ctx, c.proposal, c.fixtures, p.Totals(c.fixtures))
}

func orderText(seats []string) string {
	names := slices.Compact(slices.Clone(seats))
	for i, name := range names {
		names[i] = cmp.Or(name, "any reviewer")
	}
	return strings.Join(names, ", then ")
}

func escalationText(e dualcontrol.Escalation) string {
	if e.To == "" {
		return ""
	}
	return fmt.Sprintf("to %s after %s", e.To, policy.Span(e.After()))
}

func (want expectation) faults(got policy.Outcome) (faults []string) {
	compare := func(what string, stated bool, got, want string) {
		if stated && got != want {
			faults = append(faults, fmt.Sprintf("%s: got %s, want %s", what, cmp.Or(got, "none"), want))
		}
	}
	var approvers policy.Approvers
	if got.Decision == policy.Ask {
		approvers = policy.ApproversOf(got.Requirement)
	}
	compare("decision", true, got.Decision.String(), want.decision.String())
	compare("code", want.code != "", string(got.Code), string(want.code))
	compare("rules", want.rules != nil, ruleList(got.Rules), ruleList(want.rules))
	compare("approvers", want.approvers != nil, approvers.String(), want.approvers.String())
	compare("approvals", want.approvals != 0, strconv.Itoa(len(approvers)), strconv.Itoa(want.approvals))
	compare("currency", want.currency != "", got.Facts.Currency(), want.currency)
	if want.slack != nil {
		compare("slack", true, strconv.FormatBool(got.Slack), strconv.FormatBool(*want.slack))
	}
	if want.inOrder != nil {
		compare("in_order", true, strconv.FormatBool(got.Requirement.InOrder()), strconv.FormatBool(*want.inOrder))
	}
	for _, rule := range got.Requirement.Rules {
		// The rule's groups must come in the same order among those that are expected.
		expected := slices.DeleteFunc(slices.Clone(want.seats), func(seat string) bool { return !slices.Contains(rule.Seats, seat) })
		compare("order", want.inOrder != nil && want.seats != nil && rule.InOrder(),
			orderText(rule.Seats), orderText(expected))
	}
	compare("escalate", want.escalation != "", escalationText(got.Requirement.NextEscalation()), want.escalation)
	if want.passkey != nil {
		compare("passkey", true, strconv.FormatBool(got.Passkey), strconv.FormatBool(*want.passkey))
	}
	if want.amount != nil {
		var amount string
		if got.Facts.Amount != nil {
			amount = money.Decimal(money.Major(*got.Facts.Amount))
		}
		compare("amount", true, amount, money.Decimal(want.amount))
	}
	if !strings.Contains(got.Message, want.message) {
		faults = append(faults, fmt.Sprintf("message: got %q, want it to hold %q", got.Message, want.message))
	}
	if got.Code == api.CodePolicyError && want.code == "" && want.decision == policy.Deny {
		faults = append(faults, "it is denied only because the policy failed; if that is meant, expect `code: policy_error`")
	}
	if faults != nil {
		faults = append(faults, strings.TrimSpace(fmt.Sprintf("the policy said %s, with the rules %s. %s",
			cmp.Or(string(got.Code), got.Decision.String()), ruleList(got.Rules), got.Message)))
	}
	return faults
}

func ruleList(names []string) string { return fmt.Sprintf("%q", slices.Sorted(slices.Values(names))) }
