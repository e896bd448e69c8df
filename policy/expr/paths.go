package expr

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/parser"
)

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
		input, err := Compile(source, Options{})
		if err == nil && !slices.ContainsFunc(inputs, func(other *Expr) bool { return other.Source == source }) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

var inputNames = []string{Args, Targets, Vars, Amount, Currency, Tool, Agent, Run, OnBehalfOf, Untrusted}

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
