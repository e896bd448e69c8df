package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"

	"github.com/twokey/twokey/internal/money"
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
		case name == Amount, name == SubmittedAt, name == Now, name == Currency:
			if err := checkUse(ident, options); err != nil {
				return nil, err
			}
			uses = append(uses, Use{Root: name})
		case name == Item:
			return nil, errors.New("item exists only in a target that has `each`")
		}
	}
	if err := checkTimes(tree); err != nil {
		return nil, err
	}
	for _, field := range fields {
		field.SetKindCase(r.NewCall(0, fieldOrNull, r.NewIdent(r.id(), Document), r.text(field.AsIdent())))
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(r.visit))
	return uses, nil
}

// checkUse finds the mistakes that can be made with one of the names whose type is known.
func checkUse(ident ast.NavigableExpr, options Options) error {
	switch name := ident.AsIdent(); {
	case name == Currency:
		return checkCodes(ident)
	case name == Now && !options.HasNow:
		return errors.New("now differs at each check, so only `require` and a rule's `when` and `message` can use it; use submitted_at")
	case !comparedWithText(ident):
		return nil
	case name == Amount:
		return errors.New("amount is a number, so take the quotes off what it is compared with")
	}
	return fmt.Errorf("%s is a timestamp, so put timestamp() around the string that it is compared with", ident.AsIdent())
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
	converts := !call.IsMemberFunction() && len(args) == 1
	switch {
	case r.options.Watch && name == operators.Index:
		e.SetKindCase(r.NewCall(0, fieldOrNull, args...))
	case name == operators.Add && r.isAccumulator(args[0]):
		// A macro is building its result, and CEL's own + does that in place.
	case arithmetic[name] != nil || comparisons[name] != nil || name == operators.In:
		e.SetKindCase(r.NewCall(0, decimalName(name), args...))
	case name == operators.Conditional && !r.isAccumulator(args[2]):
		r.wrap(args[2], overloads.TypeConvertDyn) // One branch may be whole and the other fractional.
	case converts && name == overloads.TypeConvertString:
		r.wrap(args[0], digits)
	case converts && (name == overloads.TypeConvertTimestamp || name == overloads.TypeConvertDuration):
		e.SetKindCase(r.NewCall(0, "@"+name, args...))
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

// Authors, agents and services each spell a currency in their own letter case, and a rule that missed
// for that reason would let money through. So wherever a currency is compared, both sides are put in upper case.

// comparers are the functions that hold one operand against another. The last three are those of sets.
var comparers = []string{
	operators.Equals, operators.NotEquals, operators.In, overloads.StartsWith, overloads.EndsWith,
	"indexOf", "lastIndexOf", "contains", "intersects", "equivalent",
}

// ignoreCurrencyCase rewrites a call that compares a currency or looks one up, and leaves any other alone.
func (r *rewriter) ignoreCurrencyCase(call ast.CallExpr) {
	name, operands := call.FunctionName(), call.Args()
	if call.IsMemberFunction() && !isNamespace(call.Target()) {
		operands = append([]ast.Expr{call.Target()}, operands...)
	}
	if len(operands) != 2 {
		return
	}
	isLookUp := name == operators.Index || name == operators.OptIndex
	switch {
	case name == overloads.Matches && isCurrency(operands[0]):
		r.wrap(operands[1], anyCase)
	case isLookUp && isCurrency(operands[1]), slices.Contains(comparers, name) && slices.ContainsFunc(operands, isCurrency):
		r.wrap(operands[0], inUpperCase)
		r.wrap(operands[1], inUpperCase)
	}
}

func isNamespace(e ast.Expr) bool { return slices.Contains(namespaces, e.AsIdent()) }

// isCurrency reports whether e is the name currency, a field of that name, or a list of these.
func isCurrency(e ast.Expr) bool {
	switch e.Kind() {
	case ast.IdentKind:
		return e.AsIdent() == Currency
	case ast.SelectKind:
		return e.AsSelect().FieldName() == Currency && !e.AsSelect().IsTestOnly()
	case ast.ListKind:
		items := e.AsList().Elements()
		return len(items) > 0 && !slices.ContainsFunc(items, func(item ast.Expr) bool { return !isCurrency(item) })
	case ast.CallKind:
		call := e.AsCall()
		switch args := call.Args(); call.FunctionName() {
		case operators.Index, operators.OptIndex, operators.OptSelect:
			return args[1].AsLiteral() == types.String(Currency)
		case "orValue", "value":
			return call.IsMemberFunction() && isCurrency(call.Target())
		case overloads.TypeConvertString, digits:
			return len(args) == 1 && isCurrency(args[0])
		}
	}
	return false
}

// upperCase puts a string, a list's strings or a map's keys in upper case. Other values pass through.
func upperCase(value Value) Value {
	switch value := value.(type) {
	case types.String:
		return types.String(strings.ToUpper(string(value)))
	case *types.Optional:
		if value.HasValue() {
			return types.OptionalOf(upperCase(value.GetValue()))
		}
	case traits.Lister:
		items, _ := Items(value)
		for i, item := range items {
			if text, isText := item.(types.String); isText {
				items[i] = upperCase(text)
			}
		}
		return List(items)
	case traits.Mapper:
		entries := map[Value]Value{}
		// Of two spellings of one key, the one that sorts first counts, which is that in upper case.
		for it := orderKeys(value).(traits.Mapper).Iterator(); it.HasNext() == types.True; {
			key := it.Next()
			if upper := upperCase(key); entries[upper] == nil {
				entries[upper] = value.Get(key)
			}
		}
		return types.NewRefValMap(types.DefaultTypeAdapter, entries)
	}
	return value
}

// matchAnyCase makes a regular expression ignore letter case. Other values pass through.
func matchAnyCase(pattern Value) Value {
	if text, isText := pattern.(types.String); isText {
		return "(?i)" + text
	}
	return pattern
}

// checkCodes refuses a comparison of the action's currency with text that it can never equal, such as "euro".
func checkCodes(currency ast.NavigableExpr) error {
	parent, ok := currency.Parent()
	if !ok || parent.Kind() != ast.CallKind {
		return nil
	}
	var compared []ast.Expr
	switch call := parent.AsCall(); call.FunctionName() {
	case operators.Equals, operators.NotEquals:
		compared = call.Args()
	case operators.In:
		if list := call.Args()[1]; list.Kind() == ast.ListKind {
			compared = list.AsList().Elements()
		}
	}
	for _, side := range compared {
		if code, _ := side.AsLiteral().(types.String); code != "" {
			if _, err := money.Currency(string(code)); err != nil {
				return err
			}
		}
	}
	return nil
}
