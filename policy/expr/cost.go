package expr

import (
	"fmt"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
)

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
