package money_test

import (
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/testenv"
)

// An amount that is accepted keeps its value through every conversion.
func FuzzAmount(f *testing.F) {
	for text, code := range map[string]string{"1,250.50": "usd", "12,50": "EUR", "010": "JPY", "0.001": "KWD", "5.2": "MGA", "999999999999999": "ISK", "1": "ſek"} {
		f.Add(text, code)
	}
	f.Fuzz(func(t *testing.T, text, code string) {
		major, ok := money.ParseMajor(text)
		if !ok {
			return
		}
		same := func(decimal string) {
			whole, fraction, _ := strings.Cut(strings.ReplaceAll(decimal, ",", ""), ".")
			digits, _ := new(big.Int).SetString(whole+fraction, 10)
			scale, _ := new(big.Int).SetString("1"+strings.Repeat("0", len(fraction)), 10)
			testenv.Equal(t, new(big.Rat).SetFrac(digits, scale).String(), major.String())
		}
		same(text)
		amount, err := money.FromMajor(major, code)
		if err != nil {
			return
		}
		same(money.Plain(amount))
		if units, err := money.ToStripe(amount); err == nil {
			same(money.FromStripe(units, amount.Currency))
		}
		testenv.Equal(t, slices.ContainsFunc(money.Ranges(major, major), func(r money.Range) bool {
			return slices.Contains(r.Currencies, amount.Currency) && r.Least == amount.Minor && r.Most == amount.Minor
		}), true)
	})
}
