package money

import (
	"math/big"
	"regexp"
	"strings"

	"github.com/bojanz/currency"
)

// A comma may only group thousands: "12,50" must not be read as 1250.
var decimalPattern = regexp.MustCompile(`^(\d{1,15}|[1-9]\d{0,2}(,\d{3}){1,4})(\.\d{1,9})?$`)

// ParseMajor reads an amount that a person typed, such as 1,250.50.
func ParseMajor(text string) (major *big.Rat, ok bool) {
	if !decimalPattern.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(strings.ReplaceAll(text, ",", ""))
}

// Range is a range of minor units, both ends included, in currencies that have the same decimals.
type Range struct {
	Currencies  []string
	Least, Most int64
}

// Ranges converts a range of major units for every currency. A nil end is open.
func Ranges(least, most *big.Rat) []Range {
	var ranges []Range
	byDigits := map[uint8]int{}
	for _, code := range currency.GetCurrencyCodes() {
		digits, _ := currency.GetDigits(code)
		if _, seen := byDigits[digits]; !seen {
			byDigits[digits] = len(ranges)
			bounds := Range{Most: maxMinor}
			if least != nil {
				bounds.Least = toMinor(least, code, true)
			}
			if most != nil {
				bounds.Most = toMinor(most, code, false)
			}
			ranges = append(ranges, bounds)
		}
		shared := &ranges[byDigits[digits]]
		shared.Currencies = append(shared.Currencies, code)
	}
	return ranges
}

func toMinor(major *big.Rat, code string, roundUp bool) int64 {
	exact := new(big.Rat).Mul(major, unit(code))
	minor := new(big.Int).Quo(exact.Num(), exact.Denom())
	switch {
	case minor.Cmp(big.NewInt(maxMinor)) > 0:
		return maxMinor + 1
	case roundUp && !exact.IsInt():
		return minor.Int64() + 1
	}
	return minor.Int64()
}
