package expr

import (
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// exact returns a number as the decimal that it prints as, so 0.1 is one tenth.
func exact(value Value) (*big.Rat, bool) {
	switch number := value.(type) {
	case types.Int:
		return new(big.Rat).SetInt64(int64(number)), true
	case types.Uint:
		return new(big.Rat).SetUint64(uint64(number)), true
	case types.Double:
		return new(big.Rat).SetString(strconv.FormatFloat(float64(number), 'g', -1, 64))
	case bigInt:
		return new(big.Rat).SetInt(number.Int), true
	}
	return nil, false
}

// Decimal returns a number without its float noise: a fraction keeps nine
// decimals or fifteen significant digits, whichever is less. Whole numbers are exact.
func Decimal(value Value) (*big.Rat, bool) {
	double, ok := value.(types.Double)
	if !ok || float64(double) == math.Trunc(float64(double)) {
		return exact(value)
	}
	if math.Abs(float64(double)) < 1e6 {
		return new(big.Rat).SetString(strconv.FormatFloat(float64(double), 'f', 9, 64))
	}
	return new(big.Rat).SetString(strconv.FormatFloat(float64(double), 'g', 15, 64))
}

// Number returns a whole number as an integer, and any other as the nearest double.
func Number(number *big.Rat) Value {
	double, _ := number.Float64()
	switch {
	case math.IsInf(double, 0):
		return types.NewErr("number out of range")
	case !number.IsInt():
		return types.Double(double)
	case number.Num().IsInt64():
		return types.Int(number.Num().Int64())
	case number.Num().IsUint64():
		return types.Uint(number.Num().Uint64())
	}
	return bigInt{number.Num()}
}

// parseNumber is Number for a JSON number. Most need no exact arithmetic.
func parseNumber(text string) (Value, error) {
	if !strings.ContainsAny(text, ".eE") {
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
			return types.Int(whole), nil
		}
	} else if double, err := strconv.ParseFloat(text, 64); err == nil && double != math.Trunc(double) {
		return types.Double(double), nil
	}
	number, ok := new(big.Rat).SetString(text)
	if !ok {
		return nil, fmt.Errorf("number out of range: %s", text)
	}
	return Number(number), nil
}

// bigInt is an integer beyond 64 bits. CEL has no such type, and rounding it would merge ids.
type bigInt struct{ *big.Int }

var bigIntType = types.NewOpaqueType("big integer")

func (b bigInt) Type() ref.Type { return bigIntType }
func (b bigInt) Value() any     { return b.Int }

func (b bigInt) Equal(other Value) Value {
	number, ok := other.(bigInt)
	return types.Bool(ok && b.Cmp(number.Int) == 0)
}

func (b bigInt) ConvertToType(to ref.Type) Value {
	return types.NewErr("%s is too large to convert to %s", b.Int, to.TypeName())
}

func (b bigInt) ConvertToNative(to reflect.Type) (any, error) {
	return nil, fmt.Errorf("%s is too large to convert to %s", b.Int, to)
}

var arithmetic = map[string]func(a, b *big.Rat) Value{
	operators.Add:      func(a, b *big.Rat) Value { return Number(a.Add(a, b)) },
	operators.Subtract: func(a, b *big.Rat) Value { return Number(a.Sub(a, b)) },
	operators.Multiply: func(a, b *big.Rat) Value { return Number(a.Mul(a, b)) },
	// Division never truncates: JSON does not tell 100 from 100.0, so the result must not either.
	operators.Divide: func(a, b *big.Rat) Value {
		if b.Sign() == 0 {
			return types.NewErr("division by zero")
		}
		return Number(a.Quo(a, b))
	},
	operators.Modulo: func(a, b *big.Rat) Value {
		if b.Sign() == 0 {
			return types.NewErr("division by zero")
		}
		quotient := new(big.Rat).Quo(a, b)
		whole := new(big.Rat).SetInt(new(big.Int).Quo(quotient.Num(), quotient.Denom()))
		return Number(a.Sub(a, whole.Mul(whole, b)))
	},
}

var comparisons = map[string]func(order int) bool{
	operators.Equals:        func(order int) bool { return order == 0 },
	operators.NotEquals:     func(order int) bool { return order != 0 },
	operators.Less:          func(order int) bool { return order < 0 },
	operators.LessEquals:    func(order int) bool { return order <= 0 },
	operators.Greater:       func(order int) bool { return order > 0 },
	operators.GreaterEquals: func(order int) bool { return order >= 0 },
}

func decimalName(operator string) string { return "@decimal" + operator }

func calculate(operator string, left, right Value) Value {
	a, leftIsNumber := exact(left)
	b, rightIsNumber := exact(right)
	if leftIsNumber && rightIsNumber {
		return arithmetic[operator](a, b)
	}
	if adder, ok := left.(traits.Adder); ok && operator == operators.Add && !leftIsNumber && !rightIsNumber {
		return adder.Add(right)
	}
	if subtractor, ok := left.(traits.Subtractor); ok && operator == operators.Subtract && !leftIsNumber {
		return subtractor.Subtract(right)
	}
	return mismatch(operator, left, right)
}

func compare(operator string, left, right Value) Value {
	holds := comparisons[operator]
	if a, isNumber := Decimal(left); isNumber {
		if b, isNumber := Decimal(right); isNumber {
			return types.Bool(holds(a.Cmp(b)))
		}
	}
	if mixesTimeAndText(left, right) {
		return types.NewErr("cannot compare a timestamp with a string; put timestamp() around the string")
	}
	if operator == operators.Equals || operator == operators.NotEquals {
		return types.Bool((types.Equal(left, right) == types.True) == (operator == operators.Equals))
	}
	if comparer, ok := left.(traits.Comparer); ok {
		if order, ok := comparer.Compare(right).(types.Int); ok {
			return types.Bool(holds(int(order)))
		}
	}
	return mismatch(operator, left, right)
}

// within is `in`. It compares a list's elements as == does.
func within(wanted, container Value) Value {
	if fields, ok := container.(traits.Mapper); ok {
		return fields.Contains(wanted)
	}
	items, ok := Items(container)
	if !ok {
		return mismatch(operators.In, wanted, container)
	}
	for _, item := range items {
		if equal := compare(operators.Equals, wanted, item); equal != types.False {
			return equal
		}
	}
	return types.False
}

func mismatch(operator string, left, right Value) Value {
	symbol, _ := operators.FindReverse(operator)
	return types.NewErr("cannot apply %s to %s and %s", symbol, TypeName(left), TypeName(right))
}
