package policy

import (
	"maps"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/internal/expr"
)

// scope evaluates one proposal's expressions. Variables and the amount are
// worked out on first use, so a target may use them and they may use a target.
type scope struct {
	tool     *tool
	proposal Proposal
	// plan is set for a built-in tool.
	plan    *plan
	names   expr.Bindings
	targets map[string]expr.Value
	vars    map[string]expr.Value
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
		return nil, unreadable(err)
	}
	return s, nil
}

func unreadable(err error) error {
	return refuse(api.CodeInvalidArguments, "The arguments cannot be read: %v.", err)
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
	inner.targets[name] = document
	return inner
}

// bindings works out what an expression uses.
func (s *scope) bindings(e *expression) (expr.Bindings, error) {
	bindings := maps.Clone(s.names)
	for _, use := range e.Uses {
		switch use.Root {
		case expr.Targets:
			bindings[expr.Targets] = expr.Object(s.targets)
		case expr.Vars:
			if err := s.settleVar(use.Name); err != nil {
				return nil, err
			}
			bindings[expr.Vars] = expr.Object(s.vars)
		case expr.Currency:
			code, err := s.currency()
			if err != nil {
				return nil, err
			}
			bindings[expr.Currency] = expr.String(code)
		case expr.Amount:
			amount, err := s.amount()
			if err != nil {
				return nil, err
			}
			bindings[expr.Amount] = expr.Number(money.Major(*amount))
		}
	}
	return bindings, nil
}

func (s *scope) eval(e *expression) (expr.Value, error) {
	bindings, err := s.bindings(e)
	if err != nil {
		return nil, err
	}
	value, err := e.Eval(bindings)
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
		return "", refuse(api.CodeInvalidAmount, "The currency is %s, not a code.", expr.TypeName(value))
	}
	if s.settled.currency, err = money.Currency(text); err != nil {
		return "", refuse(api.CodeInvalidAmount, "The currency is not valid: %v.", err)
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
		return nil, refuse(api.CodeInvalidAmount, "The amount is %s, not a finite number.", expr.TypeName(value))
	case number.Sign() < 0:
		return nil, refuse(api.CodeInvalidAmount, "The amount is negative.")
	}
	amount, err := money.FromMajor(number, code)
	if err != nil {
		return nil, refuse(api.CodeInvalidAmount, "The amount is not valid: %v.", err)
	}
	s.settled.amount = &amount
	return &amount, nil
}

func (e *expression) failure(cause string) error {
	return refuse(api.CodePolicyError, "The policy could not be evaluated at %s (line %d): %s.", e.place, e.line, cause)
}
