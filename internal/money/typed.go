package money

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"sync"

	"github.com/bojanz/currency"
)

var (
	// typedPattern parts a number from the sign or code of a currency on either side of it.
	typedPattern = regexp.MustCompile(`^([\pL\p{Sc}]*) ?([\d.,' ]*\d)\.? ?([\pL\p{Sc}]*)$`)
	// Each of these is a way to write the whole part, followed by the decimals. No text fits both with two meanings:
	// a comma before exactly three digits groups thousands, as the console writes them.
	pointPattern = regexp.MustCompile(`^(\d{0,15}|[1-9]\d{0,2}(?:[,' ]\d{3}){1,4}|[1-9]\d?(?:,\d\d){1,5},\d{3})(?:\.(\d{1,9}))?$`)
	commaPattern = regexp.MustCompile(`^(\d{1,15}|[1-9]\d{0,2}(?:[.' ]\d{3}){1,4})(?:,(\d{1,2}))?$`)
	groupMarks   = strings.NewReplacer(",", "", ".", "", "'", "", " ", "")
)

// bySymbol holds the currencies by the signs that Format writes for them.
var bySymbol = sync.OnceValue(func() map[string]string {
	codes := map[string]string{"US$": "USD"}
	for _, code := range currency.GetCurrencyCodes() {
		codes[symbol(code)] = code
	}
	return codes
})

func symbol(code string) string {
	sign, _ := currency.GetSymbol(code, formatter.Locale())
	return sign
}

// ParseTyped reads an amount as people type it: 1250.5, $1,250.50, 1.250,50 €, 1 250 JPY.
// The currency is empty if the text names none, and a bare $ is USD.
func ParseTyped(text string) (major *big.Rat, code string, err error) {
	parts := typedPattern.FindStringSubmatch(strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "’", "'"))
	if parts == nil || (parts[1] != "" && parts[3] != "") {
		return nil, "", notAnAmount(text)
	}
	number := pointPattern.FindStringSubmatch(parts[2])
	if number == nil {
		number = commaPattern.FindStringSubmatch(parts[2])
	}
	if number == nil {
		return nil, "", notAnAmount(text)
	}
	major, _ = new(big.Rat).SetString("0" + groupMarks.Replace(number[1]) + "." + number[2] + "0")
	sign := strings.ToUpper(parts[1] + parts[3])
	if sign == "" {
		return major, "", nil
	}
	if code, known := bySymbol()[sign]; known {
		return major, code, nil
	}
	if code, err = Currency(sign); err != nil {
		return nil, "", fmt.Errorf("%q is not an amount, since %q is no currency", text, parts[1]+parts[3])
	}
	return major, code, nil
}

func notAnAmount(text string) error {
	return fmt.Errorf("%q is not an amount; write it as 1250.50", text)
}

// thousandsOrDecimals matches a number such as 1.250, which much of Europe reads as 1250.
var thousandsOrDecimals = regexp.MustCompile(`^\D*[1-9]\d{0,2}\.\d{3}\D*$`)

// ParseTypedIn is ParseTyped for an amount that must be in a known currency.
func ParseTypedIn(text, code string) (*big.Rat, error) {
	major, named, err := ParseTyped(text)
	if err != nil {
		return nil, err
	}
	// To someone who works in Canadian dollars, $ means those.
	bareDollar := named == "USD" && !strings.Contains(strings.ToUpper(text), "US")
	if named != "" && named != code && (!bareDollar || !strings.HasSuffix(symbol(code), "$")) {
		return nil, fmt.Errorf("%q is in %s, and this amount is in %s", text, named, code)
	}
	if digits, _ := currency.GetDigits(code); digits < 3 && thousandsOrDecimals.MatchString(text) {
		return nil, fmt.Errorf("the point in %q could mark thousands or decimals; write the amount without it, or with %d decimals", text, digits)
	}
	return major, nil
}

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
