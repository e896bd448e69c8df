package money_test

import (
	"math/big"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/testenv"
)

func decimal(text string) *big.Rat {
	number, _ := new(big.Rat).SetString(text)
	return number
}

func TestAmountsKeepTheirCurrencysDecimals(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		major, currency string
		minor           int64
		code, shown     string
	}{
		{"1250.5", "USD", 125050, "USD", "$1,250.50"},
		{"0", "usd", 0, "USD", "$0.00"},
		{"-19.99", "eUr", -1999, "EUR", "-€19.99"},
		{"5000", "jpy", 5000, "JPY", "¥5,000"},
		{"1.005", "KWD", 1005, "KWD", "KWD 1.005"},
		{"2.5", "BHD", 2500, "BHD", "BHD 2.500"},
		// Locale data rounds these two more coarsely than ISO 4217 does.
		{"1.125", "IQD", 1125, "IQD", "IQD 1.125"},
		{"7.25", "RSD", 725, "RSD", "RSD 7.25"},
		{"9999999999999.99", "USD", 999_999_999_999_999, "USD", "$9,999,999,999,999.99"},
	} {
		t.Run(c.major+" "+c.currency, func(t *testing.T) {
			t.Parallel()
			amount, err := money.FromMajor(decimal(c.major), c.currency)
			testenv.Must(t, err)
			testenv.Equal(t, amount, api.Amount{Minor: c.minor, Currency: c.code})
			testenv.Equal(t, money.Major(amount).String(), decimal(c.major).String())
			testenv.Equal(t, money.Format(amount), c.shown)
		})
	}
}

func TestFromMajorNeverRoundsOrGuesses(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ major, currency, cause string }{
		{"0.001", "USD", "finer than USD, which has 2 decimals"},
		{"0.5", "JPY", "finer than JPY, which has 0 decimals"},
		{"1.0005", "KWD", "finer than KWD, which has 3 decimals"},
		{"10000000000000", "USD", "too large"},
		{"-1e30", "USD", "too large"},
		{"1", "", "not an ISO 4217 currency"},
		{"1", "BTC", "not an ISO 4217 currency"},
		{"1", " USD", "not an ISO 4217 currency"},
		{"1", "uſd", "not an ISO 4217 currency"},
	} {
		t.Run(c.major+" "+c.currency, func(t *testing.T) {
			t.Parallel()
			amount, err := money.FromMajor(decimal(c.major), c.currency)
			if err == nil {
				t.Fatalf("accepted as %v", amount)
			}
			testenv.Contains(t, err.Error(), c.cause)
		})
	}
}

func TestFormatStillShowsAnUnknownCurrency(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, money.Format(api.Amount{Minor: 5, Currency: "ZZZ"}), "5 minor units of ZZZ")
}
