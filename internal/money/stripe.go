package money

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
)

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
