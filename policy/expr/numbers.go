package expr

import (
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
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
