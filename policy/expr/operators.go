package expr

import (
	"math/big"
	"slices"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
)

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
	return types.Bool(slices.ContainsFunc(items, func(item Value) bool { return compare(operators.Equals, wanted, item) == types.True }))
}

func mismatch(operator string, left, right Value) Value {
	symbol, _ := operators.FindReverse(operator)
	return types.NewErr("cannot apply %s to %s and %s", symbol, TypeName(left), TypeName(right))
}
