// Package money converts between decimal amounts and a currency's minor units, exactly.
package money

import (
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/bojanz/currency"

	"github.com/twokey/twokey/api"
)

// maxMinor keeps amounts exact in a float64, and their sums inside an int64.
const maxMinor = 999_999_999_999_999

var formatter = currency.NewFormatter(currency.NewLocale("en-US"))

// Currency returns the ISO 4217 code that text spells in any letter case.
func Currency(text string) (string, error) {
	code := strings.ToUpper(text)
	if len(text) != 3 || !currency.IsValid(code) {
		return "", fmt.Errorf("%q is not an ISO 4217 currency", text)
	}
	return code, nil
}

// FromMajor converts an amount of either sign to minor units. It never rounds.
func FromMajor(major *big.Rat, currencyText string) (api.Amount, error) {
	code, err := Currency(currencyText)
	if err != nil {
		return api.Amount{}, err
	}
	minor := new(big.Rat).Mul(major, unit(code))
	if !minor.IsInt() {
		digits, _ := currency.GetDigits(code)
		return api.Amount{}, fmt.Errorf("the amount is finer than %s, which has %d decimals", code, digits)
	}
	if minor.Num().CmpAbs(big.NewInt(maxMinor)) > 0 {
		return api.Amount{}, errors.New("the amount is too large")
	}
	return api.Amount{Minor: minor.Num().Int64(), Currency: code}, nil
}

// Major returns the amount in major units.
func Major(amount api.Amount) *big.Rat {
	return new(big.Rat).Quo(new(big.Rat).SetInt64(amount.Minor), unit(amount.Currency))
}

// Format writes the amount for people, with its currency's decimals: $1,250.50, ¥5,000.
func Format(amount api.Amount) string {
	return Sum{Currency: amount.Currency, minor: big.NewInt(amount.Minor)}.String()
}

// unit returns how many minor units make one major unit.
func unit(code string) *big.Rat {
	digits, _ := currency.GetDigits(code)
	return new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(digits)), nil))
}

// Plain writes the amount for programs, with its currency's decimals: 1250.50, 5000.
func Plain(amount api.Amount) string {
	digits, _ := currency.GetDigits(amount.Currency)
	return Major(amount).FloatString(int(digits))
}

// Decimal writes a number that has a finite decimal form, with no digit more than it needs.
func Decimal(number *big.Rat) string {
	digits, _ := number.FloatPrec()
	return number.FloatString(digits)
}
