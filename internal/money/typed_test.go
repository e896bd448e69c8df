package money_test

import (
	"testing"

	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAmountsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"200": "200.000", " $200 ": "200.000USD", "$ 1,250.50": "1250.500USD", "1,250": "1250.000", "200.": "200.000", ".5": "0.500",
		"12,50": "12.500", "1.250,50 €": "1250.500EUR", "1\u202f250,5\u00a0eur": "1250.500EUR", "1.250.000": "1250000.000",
		"CHF 1’250.50": "1250.500CHF", "₹1,25,000": "125000.000INR", "¥5,000": "5000.000JPY", "CA$20": "20.000CAD",
		"KWD 1.250": "1.250KWD", "0": "0.000", "010": "10.000",
	} {
		major, code, err := money.ParseTyped(text)
		testenv.Must(t, err)
		testenv.Equal(t, major.FloatString(3)+code, want)
	}
	for _, text := range []string{"", "$", "-5", "1e3", "1,2345", "0,250", "12,50,0", "1.2.3", "$5 EUR", "5k", "2 00", "1/2", "five"} {
		if major, _, err := money.ParseTyped(text); err == nil {
			t.Errorf("%q was read as %v", text, major)
		}
	}
}

func TestATypedAmountMustFitItsCurrency(t *testing.T) {
	for _, c := range []struct{ text, code, want string }{
		{"$20", "CAD", "20.000"},
		{"1.250", "KWD", "1.250"},
		{"US$20", "CAD", "is in USD, and this amount is in CAD"},
		{"$20", "EUR", "is in USD, and this amount is in EUR"},
		{"1.250", "EUR", "could mark thousands or decimals"},
		{"0.005", "USD", "0.005"},
	} {
		major, err := money.ParseTypedIn(c.text, c.code)
		if err != nil {
			testenv.Contains(t, err.Error(), c.want)
		} else {
			testenv.Equal(t, major.FloatString(3), c.want)
		}
	}
}
