package policy

import (
	"math/big"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/money"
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

	proposal Proposal
	fixtures Fixtures
	want     expectation
}

// expectation holds a decision. Any other part may be unset, and is then not compared.
type expectation struct {
	decision  Decision
	code      api.Code
	rules     []string
	approvers Approvers
	approvals int
	amount    *big.Rat
	currency  string
	message   string
}

// outcomeCodes lists every code that an Outcome can have.
var outcomeCodes = []string{
	string(api.CodeApprovalRequired), string(api.CodeToolNotAllowed), string(api.CodeInvalidArguments), string(api.CodeTargetNotFound),
	string(api.CodeInvalidAmount), string(api.CodeRequirementFailed), string(api.CodePolicyViolation), string(api.CodePolicyError),
}

var caseNamePattern = regexp.MustCompile(`^.+$`)

// LoadTable reads a table of tests. Its error is always Problems.
func LoadTable(source []byte) (*Table, error) {
	tree, fault := yamltree.Parse(source)
	if fault != nil {
		return nil, Problems{{Line: fault.Line, Cause: fault.Cause}}
	}
	var problems Problems
	file := field{node: tree, line: 1, problems: &problems}.only("policy", "cases")
	table := &Table{Policy: file.get("policy").text()}
	for _, f := range file.get("cases").required().someItems() {
		c := loadCase(f)
		if c.Name != "" && slices.ContainsFunc(table.Cases, func(other Case) bool { return other.Name == c.Name }) {
			f.fail("another case is named %q", c.Name)
		}
		table.Cases = append(table.Cases, c)
	}
	if len(problems) > 0 {
		return nil, problems.sorted()
	}
	return table, nil
}

func loadCase(f field) Case {
	f.only("name", "profile", "tool", "arguments", "agent", "run", "task", "on_behalf_of", "reason", "untrusted",
		"targets", "hooks", "earlier", "expect")
	c := Case{
		Name: f.get("name").required().matching(caseNamePattern, "one line of text"),
		Line: f.line,
		proposal: Proposal{
			Profile: f.get("profile").required().text(), Tool: f.get("tool").required().text(), Arguments: jsontext.Value("{}"),
			Agent: f.get("agent").text(), Run: f.get("run").text(), Task: f.get("task").text(), Reason: f.get("reason").text(),
			OnBehalfOf: Requester(f.get("on_behalf_of").text()), Untrusted: f.get("untrusted").flag(false),
		},
		fixtures: Fixtures{Targets: documents(f.get("targets")), Hooks: documents(f.get("hooks")), Earlier: map[string]*big.Rat{}},
	}
	if arguments := f.get("arguments"); len(arguments.keys()) > 0 {
		c.proposal.Arguments = arguments.node.JSON()
	}
	for _, name := range f.get("earlier").keys() {
		c.fixtures.Earlier[name] = f.get("earlier").get(name).decimal()
	}
	if f.get("expect").required().present() {
		c.want = loadExpectation(f.get("expect"))
	}
	return c
}

func documents(f field) map[string]jsontext.Value {
	byName := map[string]jsontext.Value{}
	for _, name := range f.keys() {
		document := f.get(name)
		if document.node.Kind == yamltree.Null {
			document.fail("has no value")
		}
		byName[name] = document.node.JSON()
	}
	return byName
}

// loadExpectation reads a decision alone, or a mapping.
func loadExpectation(f field) expectation {
	if f.node.Kind != yamltree.Mapping {
		return expectation{decision: f.decision()}
	}
	f.only("decision", "code", "rules", "approvers", "approvals", "amount", "currency", "message")
	want := expectation{
		decision:  f.get("decision").required().decision(),
		approvals: f.get("approvals").count(0, maxOverCount),
		amount:    f.get("amount").decimal(),
		message:   f.get("message").text(),
	}
	if i := f.get("code").oneOf(outcomeCodes...); i >= 0 {
		want.code = api.Code(outcomeCodes[i])
	}
	if f.get("rules").present() {
		want.rules = []string{}
	}
	for _, item := range f.get("rules").items() {
		want.rules = append(want.rules, item.text())
	}
	if f.get("approvers").present() {
		want.approvers = ApproversOf(dualcontrol.Requirement{Rules: []dualcontrol.Rule{{Seats: loadSeats(f.get("approvers"))}}})
	}
	if text, ok := f.get("currency").scalar(); ok {
		var err error
		if want.currency, err = money.Currency(text); err != nil {
			f.get("currency").fail("%v", err)
		}
	}
	if f.get("message").present() && want.message == "" {
		f.get("message").fail("must not be empty, since every message holds that")
	}
	for _, key := range []string{"approvers", "approvals"} {
		if f.get(key).present() && want.decision != Ask {
			f.get(key).fail("applies only with `decision: ask`")
		}
	}
	return want
}
