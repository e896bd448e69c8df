package expr

import (
	"errors"
	"fmt"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// rewriter points operators at their decimal versions, which CEL offers no other way to replace.
type rewriter struct {
	ast.ExprFactory
	options Options
	lastID  int64
}

// rewrite changes a parsed tree in place and returns what it uses.
func rewrite(tree *ast.AST, options Options) ([]Use, error) {
	r := &rewriter{ExprFactory: ast.NewExprFactory(), options: options, lastID: ast.MaxID(tree)}
	var uses []Use
	var fields []ast.Expr
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(tree), isFreeName) {
		switch name := ident.AsIdent(); {
		case name == Args, name == Item && options.HasItem:
		case name == Targets, name == Vars:
			member, ok := memberOf(ident)
			if !ok {
				return nil, fmt.Errorf("%s must be followed by a name, as in %s.NAME", name, name)
			}
			uses = append(uses, Use{Root: name, Name: member})
		case options.Watch:
			fields = append(fields, ident)
		case name == Amount && comparedWithText(ident):
			return nil, errors.New("amount is a number, so take the quotes off what it is compared with")
		case name == Amount:
			uses = append(uses, Use{Root: name})
		case name == Currency:
			if err := checkCodes(ident); err != nil {
				return nil, err
			}
			uses = append(uses, Use{Root: name})
		case name == Item:
			return nil, errors.New("item exists only in a target that has `each`")
		}
	}
	for _, field := range fields {
		field.SetKindCase(r.NewCall(0, fieldOrNull, r.NewIdent(r.id(), Document), r.text(field.AsIdent())))
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(r.visit))
	return uses, nil
}

func (r *rewriter) visit(e ast.Expr) {
	if r.options.Watch && e.Kind() == ast.SelectKind && !e.AsSelect().IsTestOnly() {
		e.SetKindCase(r.NewCall(0, fieldOrNull, e.AsSelect().Operand(), r.text(e.AsSelect().FieldName())))
		return
	}
	switch e.Kind() {
	case ast.CallKind:
		r.visitCall(e)
	case ast.ComprehensionKind:
		if walked := e.AsComprehension().IterRange(); walked.Kind() != ast.ListKind {
			r.wrap(walked, inKeyOrder)
		}
	}
}

func (r *rewriter) visitCall(e ast.Expr) {
	call := e.AsCall()
	if !r.options.Watch {
		r.ignoreCurrencyCase(call)
	}
	name, args := call.FunctionName(), call.Args()
	switch {
	case r.options.Watch && name == operators.Index:
		e.SetKindCase(r.NewCall(0, fieldOrNull, args...))
	case name == operators.Add && r.isAccumulator(args[0]):
		// A macro is building its result, and CEL's own + does that in place.
	case arithmetic[name] != nil || comparisons[name] != nil || name == operators.In:
		e.SetKindCase(r.NewCall(0, decimalName(name), args...))
	case name == operators.Conditional && !r.isAccumulator(args[2]):
		r.wrap(args[2], overloads.TypeConvertDyn) // One branch may be whole and the other fractional.
	case name == overloads.TypeConvertString && !call.IsMemberFunction() && len(args) == 1:
		r.wrap(args[0], digits)
	case name == "sort" && call.IsMemberFunction():
		r.wrap(call.Target(), sortable)
	case name == "@sortByAssociatedKeys":
		r.wrap(args[0], sortable)
	}
}

// wrap turns e into function(e).
func (r *rewriter) wrap(e ast.Expr, function string) {
	inner := r.NewUnspecifiedExpr(r.id())
	inner.SetKindCase(e)
	e.SetKindCase(r.NewCall(0, function, inner))
}

func (r *rewriter) isAccumulator(e ast.Expr) bool {
	return e.Kind() == ast.IdentKind && e.AsIdent() == r.AccuIdentName()
}

func (r *rewriter) id() int64 {
	r.lastID++
	return r.lastID
}

func (r *rewriter) text(s string) ast.Expr { return r.NewLiteral(r.id(), types.String(s)) }

func freeNames(tree *ast.AST) []string {
	var names []string
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(tree), isFreeName) {
		names = append(names, ident.AsIdent())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// namespaces prefix the extensions' functions, as in math.abs(x).
var namespaces = []string{"math", "strings", "lists", "sets", "optional"}

// isFreeName reports whether e is a name that neither a macro nor a namespace accounts for.
func isFreeName(e ast.NavigableExpr) bool {
	if e.Kind() != ast.IdentKind {
		return false
	}
	name := e.AsIdent()
	if parent, ok := e.Parent(); ok && parent.Kind() == ast.CallKind && slices.Contains(namespaces, name) &&
		parent.AsCall().IsMemberFunction() && parent.AsCall().Target().ID() == e.ID() {
		return false
	}
	for child := e; ; {
		parent, ok := child.Parent()
		if !ok {
			return true
		}
		if parent.Kind() == ast.ComprehensionKind {
			loop := parent.AsComprehension()
			inside := child.ID() != loop.IterRange().ID() && child.ID() != loop.AccuInit().ID()
			if inside && slices.Contains([]string{loop.IterVar(), loop.IterVar2(), loop.AccuVar()}, name) {
				return false
			}
		}
		child = parent
	}
}

func comparedWithText(e ast.NavigableExpr) bool {
	parent, ok := e.Parent()
	if !ok || parent.Kind() != ast.CallKind {
		return false
	}
	call := parent.AsCall()
	return comparisons[call.FunctionName()] != nil && slices.ContainsFunc(call.Args(), func(side ast.Expr) bool {
		_, isText := side.AsLiteral().(types.String)
		return isText
	})
}

// memberOf returns NAME where e is the left side of e.NAME or e["NAME"].
func memberOf(e ast.NavigableExpr) (string, bool) {
	parent, ok := e.Parent()
	switch {
	case ok && parent.Kind() == ast.SelectKind:
		return parent.AsSelect().FieldName(), true
	case ok && parent.Kind() == ast.CallKind && parent.AsCall().FunctionName() == operators.Index:
		name, isText := parent.AsCall().Args()[1].AsLiteral().(types.String)
		return string(name), isText
	}
	return "", false
}
