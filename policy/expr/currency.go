package expr

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"

	"github.com/twokey/twokey/internal/money"
)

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
