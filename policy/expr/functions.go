package expr

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
)

// Functions that only the rewriter can name.
const (
	fieldOrNull = "@field"
	sortable    = "@sortable"
	inKeyOrder  = "@ordered"
	digits      = "@digits"
	inUpperCase = "@upper"
	anyCase     = "@anyCase"
)

func functions() []cel.EnvOption {
	options := []cel.EnvOption{
		unary("sum", sum),
		unary(sortable, unifyNumbers),
		unary(inKeyOrder, orderKeys),
		unary(digits, spellNumber),
		unary(inUpperCase, upperCase),
		unary(anyCase, matchAnyCase),
		binary(decimalName(operators.In), cel.BoolType, within),
		binary("zip", cel.DynType, zip),
		cel.Function("pick", cel.Overload("pick_dyn", []*cel.Type{cel.DynType, cel.StringType, cel.DynType}, cel.DynType,
			cel.FunctionBinding(func(args ...Value) Value { return pick(args[0], args[1], args[2]) }))),
		onAmount("minor", func(amount api.Amount) Value { return types.Int(amount.Minor) }),
		onAmount("money", func(amount api.Amount) Value { return types.String(money.Format(amount)) }),
		binary("major", cel.DynType, major),
		binary(fieldOrNull, cel.DynType, field),
		unary("@timestamp", toTimestamp),
		unary("@duration", toDuration),
		cel.Function("timestamp", cel.Overload("timestamp_in_zone", []*cel.Type{cel.DynType, cel.StringType}, cel.TimestampType,
			cel.BinaryBinding(timestampIn))),
	}
	for operator := range arithmetic {
		options = append(options, binary(decimalName(operator), cel.DynType,
			func(a, b Value) Value { return calculate(operator, a, b) }))
	}
	for operator := range comparisons {
		options = append(options, binary(decimalName(operator), cel.BoolType,
			func(a, b Value) Value { return compare(operator, a, b) }))
	}
	// CEL rounds only doubles, but a price that happens to be whole arrives as an integer.
	for _, name := range []string{"math.round", "math.floor", "math.ceil", "math.trunc"} {
		options = append(options, cel.Function(name, cel.Overload(name+"_whole",
			[]*cel.Type{cel.IntType}, cel.IntType, cel.UnaryBinding(func(whole Value) Value { return whole }))))
	}
	return options
}

func unary(name string, run func(Value) Value) cel.EnvOption {
	return cel.Function(name, cel.Overload(name+"_dyn", []*cel.Type{cel.DynType}, cel.DynType, cel.UnaryBinding(run)))
}

func binary(name string, result *cel.Type, run func(a, b Value) Value) cel.EnvOption {
	return cel.Function(name, cel.Overload(name+"_dyn", []*cel.Type{cel.DynType, cel.DynType}, result, cel.BinaryBinding(run)))
}

func sum(list Value) Value {
	items, ok := Items(list)
	if !ok {
		return types.NewErr("sum needs a list, not %s", TypeName(list))
	}
	total := Value(types.IntZero)
	for _, item := range items {
		if total = calculate(operators.Add, total, item); types.IsError(total) {
			break
		}
	}
	return total
}

func zip(left, right Value) Value {
	a, leftIsList := Items(left)
	b, rightIsList := Items(right)
	if !leftIsList || !rightIsList || len(a) != len(b) {
		return types.NewErr("zip needs two lists of the same length")
	}
	pairs := make([]Value, len(a))
	for i := range a {
		pairs[i] = List([]Value{a[i], b[i]})
	}
	return List(pairs)
}

// onAmount declares a function of a number in major units and a currency.
func onAmount(name string, run func(api.Amount) Value) cel.EnvOption {
	return binary(name, cel.DynType, func(value, currency Value) Value {
		number, isNumber := Decimal(value)
		code, isText := currency.(types.String)
		if !isNumber || !isText {
			return types.NewErr("%s needs a number and a currency", name)
		}
		amount, err := money.FromMajor(number, string(code))
		if err != nil {
			return types.WrapErr(err)
		}
		return run(amount)
	})
}

func major(value, currency Value) Value {
	number, isNumber := Decimal(value)
	text, isText := currency.(types.String)
	if !isNumber || !isText {
		return types.NewErr("major needs a number and a currency")
	}
	code, err := money.Currency(string(text))
	if err != nil {
		return types.WrapErr(err)
	}
	return Number(new(big.Rat).Mul(number, money.Major(api.Amount{Minor: 1, Currency: code})))
}

func field(container, key Value) Value {
	switch container := container.(type) {
	case types.Null:
	case *types.Optional:
		if !container.HasValue() {
			return container
		}
		return optionalField(container.GetValue(), key)
	case traits.Mapper:
		if value, found := container.Find(key); found {
			return value
		}
	case traits.Lister:
		if _, isNumber := exact(key); !isNumber {
			return types.NewErr("a list has no field %v", key)
		}
		if value := container.Get(key); !types.IsError(value) {
			return value
		}
	default:
		return types.NewErr("%s has no field %v", TypeName(container), key)
	}
	return types.NullValue
}

func optionalField(container, key Value) Value {
	switch value := field(container, key); {
	case value == types.NullValue:
		return types.OptionalNone
	case types.IsError(value):
		return value
	default:
		return types.OptionalOf(value)
	}
}

// spellNumber writes a number as JSON does, where CEL would give 1.2500005e+06. Other values pass through.
func spellNumber(value Value) Value {
	if _, isNumber := exact(value); isNumber {
		if text, err := ToJSON(value); err == nil {
			return types.String(text)
		}
	}
	return value
}

// unifyNumbers turns a mix of whole and fractional numbers into doubles, since CEL sorts only one type.
func unifyNumbers(list Value) Value {
	items, _ := Items(list)
	if !slices.ContainsFunc(items, func(item Value) bool { return item.Type() == types.DoubleType }) {
		return list
	}
	for i, item := range items {
		if whole, ok := item.(types.Int); ok {
			items[i] = types.Double(whole)
		}
	}
	return List(items)
}

// pick returns, for each value in turn, the next element of the list whose field has it.
// No element is taken twice, and a value with none left is skipped.
func pick(list, name, values Value) Value {
	elements, isList := Items(list)
	wanted, areValues := Items(values)
	if !isList || !areValues {
		return types.NewErr("pick needs a list, the name of a field and a list of values")
	}
	left := map[string][]Value{}
	for _, element := range elements {
		value := field(element, name)
		if types.IsError(value) {
			return value
		}
		key, ok := pickKey(value)
		if !ok {
			return types.NewErr("pick needs a string or a number in every %v, not %s", name, TypeName(value))
		}
		left[key] = append(left[key], element)
	}
	var picked []Value
	for _, value := range wanted {
		key, ok := pickKey(value)
		if !ok {
			return types.NewErr("pick looks for strings or numbers, not %s", TypeName(value))
		}
		if matches := left[key]; len(matches) > 0 {
			picked, left[key] = append(picked, matches[0]), matches[1:]
		}
	}
	return List(picked)
}

// pickKey keeps "5" apart from 5, as == does.
func pickKey(value Value) (string, bool) {
	if text, ok := value.(types.String); ok {
		return `"` + string(text), true
	}
	if number, ok := Decimal(value); ok {
		return number.RatString(), true
	}
	return "", false
}

// CEL's own memory limit is of no use here: it refuses any value deeper than five levels.
const (
	// costLimit is about how many steps one evaluation may take.
	costLimit = 1_000_000
	// maxJSON bounds a result, which can repeat a long value at the cost of one step.
	maxJSON = 16 << 20
	// additionCost is the steps charged for each decimal addition in a sum.
	additionCost = 5
)

var errTooLarge = fmt.Errorf("the result is larger than %d MiB", maxJSON>>20)

// costs prices this package's functions by the size of their operands.
// CEL would count each call as one step, however long a list it walks.
type costs struct{}

func (costs) CallCost(function, _ string, args []Value, _ Value) *uint64 {
	operator, isOperator := strings.CutPrefix(function, decimalName(""))
	switch {
	case function == "sum":
		return new(1 + additionCost*length(args[0]))
	case function == "zip", function == sortable, function == inUpperCase:
		return new(1 + length(args[0]))
	case function == "pick":
		return new(1 + length(args[0]) + length(args[2]))
	case !isOperator:
		return nil
	case operator == operators.In && args[1].Type() == types.ListType:
		return new(1 + length(args[1]))
	case operator == operators.Add:
		return new(1 + length(args[0]) + length(args[1]))
	}
	return new(1 + min(length(args[0]), length(args[1])))
}

// length counts a collection's elements, and a string's bytes in tens as CEL does.
func length(value Value) uint64 {
	switch value := value.(type) {
	case types.String:
		return uint64(len(value) / 10)
	case traits.Sizer:
		size, _ := value.Size().(types.Int)
		return uint64(size)
	}
	return 0
}
