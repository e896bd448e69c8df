// Package money converts between decimal amounts and a currency's minor units, exactly.
package money

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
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

// Sum adds up amounts of one currency. It cannot overflow, whatever agents propose.
type Sum struct {
	Currency string
	minor    *big.Int
}

// Minor returns the sum in minor units.
func (s Sum) Minor() *big.Int {
	if s.minor == nil {
		return new(big.Int)
	}
	return new(big.Int).Set(s.minor)
}

// Plus returns the sum with some minor units added.
func (s Sum) Plus(minor *big.Int) Sum {
	total := s.Minor()
	return Sum{Currency: s.Currency, minor: total.Add(total, minor)}
}

// String writes the sum as Format writes an amount.
func (s Sum) String() string {
	value, err := currency.NewAmountFromBigInt(s.Minor(), s.Currency)
	if err != nil {
		return fmt.Sprintf("%d minor units of %s", s.Minor(), s.Currency)
	}
	// The console and the terminal would mark the no-break space after a code as hidden.
	return strings.ReplaceAll(formatter.Format(value), "\u00a0", " ")
}

// Stripe counts every other currency in hundredths. That includes ISK and UGX, which
// have no decimals in ISO 4217, while MGA has two there and none here.
var (
	stripeZeroDecimal  = strings.Fields("BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF")
	stripeThreeDecimal = strings.Fields("BHD JOD KWD OMR TND")
)

// ToStripe converts an amount to the units that Stripe counts in. It never rounds.
func ToStripe(amount api.Amount) (int64, error) {
	units := new(big.Rat).Mul(Major(amount), big.NewRat(stripeUnit(amount.Currency), 1))
	if !units.IsInt() {
		return 0, fmt.Errorf("the amount is finer than Stripe counts %s", amount.Currency)
	}
	return units.Num().Int64(), nil
}

// FromStripe writes one of Stripe's amounts as a decimal in major units.
func FromStripe(units int64, code string) string {
	return Decimal(big.NewRat(units, stripeUnit(code)))
}

func stripeUnit(code string) int64 {
	switch {
	case slices.Contains(stripeZeroDecimal, code):
		return 1
	case slices.Contains(stripeThreeDecimal, code):
		return 1000
	}
	return 100
}
