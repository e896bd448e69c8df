package policy

import (
	"maps"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/builtin"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// expression is a compiled expression that knows where it stands in the file.
type expression struct {
	*expr.Expr
	line  int
	place string
}

// loadExpression compiles a bare expression. It returns nil if the field is absent or faulty.
func loadExpression(f yamltree.Field, options expr.Options) *expression {
	source, ok := f.Scalar()
	if !ok {
		return nil
	}
	if inner, wrapped := strings.CutPrefix(strings.TrimSpace(source), "{{"); wrapped {
		if end := expressionEnd(inner); end >= 0 && inner[end:] == "}}" {
			source = inner[:end]
		}
	}
	return compileExpression(f, source, options)
}

func compileExpression(f yamltree.Field, source string, options expr.Options) *expression {
	compiled, err := expr.Compile(source, options)
	if err != nil {
		f.Fail("cannot use `%s`: %v", strings.TrimSpace(source), err)
		return nil
	}
	return &expression{Expr: compiled, line: f.Line, place: f.Place}
}

func (e *expression) source() string {
	if e == nil {
		return ""
	}
	return e.Source
}

// scope evaluates one proposal's expressions. Variables and the amount are
// worked out on first use, so a target may use them and they may use a target.
type scope struct {
	tool     *tool
	proposal Proposal
	// plan is set for a built-in tool.
	plan    *builtin.Plan
	names   expr.Bindings
	targets map[string]expr.Value
	vars    map[string]expr.Value
	// etag is that of the target that the call is conditional on.
	etag string
	// settled is shared by every copy of the scope.
	settled *settled
}

// settled holds the currency and the amount, once each has been worked out.
type settled struct {
	currency string
	amount   *api.Amount
}

func (p *Policy) newScope(t *tool, proposal Proposal) (_ *scope, err error) {
	s := &scope{
		tool:     t,
		proposal: proposal,
		names: expr.Bindings{
			expr.Untrusted:  expr.Bool(proposal.Untrusted),
			expr.Tool:       expr.String(t.name),
			expr.Agent:      expr.String(proposal.Agent),
			expr.Run:        expr.String(proposal.Run),
			expr.OnBehalfOf: expr.String(proposal.OnBehalfOf),
		},
		targets: map[string]expr.Value{},
		vars:    map[string]expr.Value{},
		settled: &settled{},
	}
	if t.plan != nil {
		if err := s.adoptPlan(p.workspaceOf(proposal)); err != nil {
			return nil, err
		}
	}
	if s.names[expr.Args], err = expr.FromJSON(s.proposal.Arguments); err != nil {
		return nil, calls.Unreadable(err)
	}
	return s, nil
}

// with returns a scope in which one more name is bound.
func (s *scope) with(name string, value expr.Value) *scope {
	inner := *s
	inner.names = maps.Clone(s.names)
	inner.names[name] = value
	return &inner
}

// withDocument returns the scope of a target's key and watch list, where its name means one document.
func (s *scope) withDocument(name string, document expr.Value) *scope {
	inner := s.with(expr.Document, document)
	inner.targets = maps.Clone(s.targets)
	inner.setTarget(name, document)
	return inner
}

// prepare works out what an expression uses, and adds it to the scope's names.
func (s *scope) prepare(e *expression) error {
	for _, use := range e.Uses {
		switch {
		case use.Root == expr.Vars:
			if err := s.settleVar(use.Name); err != nil {
				return err
			}
			s.names[expr.Vars] = expr.Object(s.vars)
		case s.names[use.Root] != nil:
		case use.Root == expr.Targets:
			s.names[expr.Targets] = expr.Object(s.targets)
		case use.Root == expr.Currency:
			code, err := s.currency()
			if err != nil {
				return err
			}
			s.names[expr.Currency] = expr.String(code)
		case use.Root == expr.Amount:
			amount, err := s.amount()
			if err != nil {
				return err
			}
			s.names[expr.Amount] = expr.Number(money.Major(*amount))
		case use.Root == expr.SubmittedAt, use.Root == expr.Now:
			at, err := s.time(use.Root)
			if err != nil {
				return err
			}
			s.names[use.Root] = expr.Time(at)
		}
	}
	return nil
}

func (s *scope) time(name string) (time.Time, error) {
	switch {
	case name == expr.Now && s.proposal.Clock != nil:
		return s.proposal.Clock()
	case s.proposal.SubmittedAt.IsZero():
		return time.Time{}, badFixture("the policy reads %s, so give it, as in %[1]s: 2027-04-12T08:30:00Z", name)
	}
	return s.proposal.SubmittedAt, nil
}

// setTarget gives a target its value for the expressions that follow.
func (s *scope) setTarget(name string, value expr.Value) {
	s.targets[name] = value
	delete(s.names, expr.Targets)
}

func (s *scope) eval(e *expression) (expr.Value, error) {
	if err := s.prepare(e); err != nil {
		return nil, err
	}
	value, err := e.Eval(s.names)
	if err != nil {
		return nil, e.failure(err.Error())
	}
	return value, nil
}

func (s *scope) holds(e *expression) (bool, error) {
	value, err := s.eval(e)
	if err != nil {
		return false, err
	}
	truth, ok := value.Value().(bool)
	if !ok {
		return false, e.failure("it gives " + expr.TypeName(value) + ", not true or false")
	}
	return truth, nil
}

func (s *scope) settleVar(name string) error {
	if s.vars[name] != nil {
		return nil
	}
	value, err := s.eval(s.tool.vars[s.tool.varIndex(name)].value)
	if err == nil {
		s.vars[name] = value
	}
	return err
}

func (s *scope) currency() (string, error) {
	if s.settled.currency != "" {
		return s.settled.currency, nil
	}
	value, err := s.eval(s.tool.currency)
	if err != nil {
		return "", err
	}
	text, isText := value.Value().(string)
	if !isText {
		return "", calls.Refusef(api.CodeInvalidAmount, "The currency is %s, not a code.", expr.TypeName(value))
	}
	if s.settled.currency, err = money.Currency(text); err != nil {
		return "", calls.Refusef(api.CodeInvalidAmount, "The currency is not valid: %v.", err)
	}
	return s.settled.currency, nil
}

// amount returns the action's amount, or nil if the tool has none.
func (s *scope) amount() (*api.Amount, error) {
	if s.tool.amount == nil || s.settled.amount != nil {
		return s.settled.amount, nil
	}
	code, err := s.currency()
	if err != nil {
		return nil, err
	}
	value, err := s.eval(s.tool.amount)
	if err != nil {
		return nil, err
	}
	number, isNumber := expr.Decimal(value)
	switch {
	case !isNumber:
		return nil, calls.Refusef(api.CodeInvalidAmount, "The amount is %s, not a finite number.", expr.TypeName(value))
	case number.Sign() < 0:
		return nil, calls.Refusef(api.CodeInvalidAmount, "The amount is negative.")
	}
	amount, err := money.FromMajor(number, code)
	if err != nil {
		return nil, calls.Refusef(api.CodeInvalidAmount, "The amount is not valid: %v.", err)
	}
	s.settled.amount = &amount
	return &amount, nil
}

func (e *expression) failure(cause string) error {
	return calls.Refusef(api.CodePolicyError, "The policy could not be evaluated at %s (line %d): %s.", e.place, e.line, cause)
}

func (s *scope) json(e *expression) (jsontext.Value, error) {
	value, err := s.eval(e)
	if err != nil {
		return nil, err
	}
	text, err := expr.ToJSON(value)
	if err != nil {
		return nil, e.failure(err.Error())
	}
	return text, nil
}
