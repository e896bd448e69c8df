// Package expr is the policy file's expression language: CEL, with decimal
// arithmetic so that money compares as people expect.
package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/parser"
)

// The names that an expression can see.
const (
	Args       = "args"
	Targets    = "targets"
	Vars       = "vars"
	Amount     = "amount"
	Currency   = "currency"
	Tool       = "tool"
	Agent      = "agent"
	Run        = "run"
	OnBehalfOf = "on_behalf_of"
	Untrusted  = "untrusted"
	Item       = "item"
	// SubmittedAt is the same at each check of an action, and Now is the time of the check.
	SubmittedAt = "submitted_at"
	Now         = "now"
	// Document is what the bare names of a watch entry are fields of.
	Document = "@document"
)

// The names that only an expression over an answer can see.
const (
	Status         = "status"
	Body           = "body"
	Text           = "text"
	IdempotencyKey = "idempotency_key"
)

// Value is the result of an expression.
type Value = ref.Val

// Bindings gives names their values.
type Bindings map[string]Value

// Options says where an expression stands.
type Options struct {
	// HasItem puts Item in scope.
	HasItem bool
	// HasNow puts Now in scope.
	HasNow bool
	// Watch reads bare names as fields of Document, and absent fields as null.
	Watch bool
	// Condition demands true or false.
	Condition bool
	// Answer puts Status, Body, Text and IdempotencyKey in scope.
	Answer bool
}

// Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	Source string
	// Uses lists what must be worked out before the expression can run.
	Uses []Use
	// Names lists the names that it reads, such as Args.
	Names   []string
	program cel.Program
}

// Use is a reference to a target, a variable, the amount, the currency or a time.
type Use struct {
	// Root is Targets, Vars, Amount, Currency, SubmittedAt or Now.
	Root string
	// Name is the target's or the variable's name.
	Name string
}

func (u Use) String() string { return strings.TrimSuffix(u.Root+"."+u.Name, ".") }

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.OptionalTypes(), ext.Strings(), ext.Lists(), ext.Math(), ext.Sets(), ext.TwoVarComprehensions(),
		cel.Variable(Untrusted, cel.BoolType), cel.Variable(SubmittedAt, cel.TimestampType), cel.Variable(Now, cel.TimestampType),
	}
	for _, name := range []string{Args, Targets, Vars, Amount, Item, Document} {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	for _, name := range []string{Currency, Tool, Agent, Run, OnBehalfOf} {
		options = append(options, cel.Variable(name, cel.StringType))
	}
	return cel.NewEnv(append(options, functions()...)...)
})

var answerEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable(Status, cel.DynType), cel.Variable(Body, cel.DynType),
		cel.Variable(Text, cel.StringType), cel.Variable(IdempotencyKey, cel.StringType))
})

// Compile checks an expression and readies it to run.
func Compile(source string, options Options) (*Expr, error) {
	env, err := environment()
	if options.Answer {
		env, err = answerEnvironment()
	}
	if err != nil {
		return nil, err
	}
	tree, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	names := freeNames(tree.NativeRep())
	uses, err := rewrite(tree.NativeRep(), options)
	if err != nil {
		return nil, err
	}
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	if kind := tree.OutputType().Kind(); options.Condition && kind != types.BoolKind && kind != types.DynKind {
		return nil, fmt.Errorf("it gives a %s, not true or false", tree.OutputType())
	}
	program, err := env.Program(tree, cel.CostTracking(costs{}), cel.CostLimit(costLimit))
	if err != nil {
		return nil, err
	}
	return &Expr{Source: strings.TrimSpace(source), Uses: uses, Names: names, program: program}, nil
}

func firstIssue(issues *cel.Issues) error {
	return errors.New(strings.TrimSuffix(issues.Errors()[0].Message, " (in container '')"))
}

// Eval runs the expression.
func (e *Expr) Eval(bindings Bindings) (Value, error) {
	value, _, err := e.program.Eval(activation(bindings))
	return value, err
}

type activation Bindings

func (a activation) ResolveName(name string) (any, bool) {
	value, ok := a[name]
	return value, ok
}

func (activation) Parent() cel.Activation { return nil }

// Inputs returns the values that the expression reads, such as args.note or amount, each as an expression of its own.
func (e *Expr) Inputs() []*Expr {
	env, err := environment()
	if err != nil {
		return nil
	}
	tree, _ := env.Parse(e.Source) // It has compiled.
	var inputs []*Expr
	for _, path := range ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), isFreeName) {
		source := path.AsIdent()
		if !slices.Contains(inputNames, source) {
			continue
		}
		for step := stepFrom(path); step != ""; step = stepFrom(path) {
			source += step
			path, _ = path.Parent()
		}
		input, err := Compile(source, Options{HasNow: true})
		if err == nil && !slices.ContainsFunc(inputs, func(other *Expr) bool { return other.Source == source }) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

var inputNames = []string{Args, Targets, Vars, Amount, Currency, Tool, Agent, Run, OnBehalfOf, Untrusted, SubmittedAt, Now}

// stepFrom returns the fixed field or index that is taken of e, as it is written after e, or "".
func stepFrom(e ast.NavigableExpr) string {
	parent, ok := e.Parent()
	if ok && parent.Kind() == ast.SelectKind {
		return "." + parent.AsSelect().FieldName()
	}
	if !ok || parent.Kind() != ast.CallKind {
		return ""
	}
	args := parent.AsCall().Args()
	if len(args) != 2 || args[0].ID() != e.ID() || args[1].Kind() != ast.LiteralKind {
		return ""
	}
	switch parent.AsCall().FunctionName() {
	case operators.OptSelect:
		name, _ := args[1].AsLiteral().(types.String)
		return "." + string(name)
	case operators.Index, operators.OptIndex:
		if index, err := parser.Unparse(args[1], nil); err == nil {
			return "[" + index + "]"
		}
	}
	return ""
}
