package policy

import (
	"cmp"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func (f field) count(fallback, most int) int {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		f.fail("must be a whole number from 1 to %d, not %s", most, cmp.Or(text, `""`))
		return fallback
	}
	return n
}

var decimalPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

func (f field) decimal() *big.Rat {
	number, _ := new(big.Rat).SetString(f.matching(decimalPattern, "digits and a decimal point, as in 1250.50"))
	return number
}

var daysPattern = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

func (f field) duration(fallback, most time.Duration) time.Duration {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	rest, days := strings.ReplaceAll(text, " ", ""), 0
	if match := daysPattern.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.Atoi(match[1])
		rest = "0s" + match[2]
	}
	length, err := time.ParseDuration(rest)
	length += time.Duration(days) * day
	switch {
	case err != nil || length < time.Millisecond:
		f.fail("must be a length of time above zero, such as 30s, 15m, 4h or 2d, not %q", text)
	case length > most && most >= day:
		f.fail("must be at most %dd", most/day)
	case length > most && most < time.Minute:
		f.fail("must be at most %s", most)
	case length > most:
		f.fail("must be at most %dm", most/time.Minute)
	}
	return length
}

var sizePattern = regexp.MustCompile(`^(\d{1,13}) ?(?:([KMG])I?)?B?$`)

// size reads a number of bytes. A kilobyte is 1024 of them, however it is spelt.
func (f field) size(fallback, most int64) int64 {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		f.fail("must be a size in whole units, such as 512KiB or 2MiB, not %q", text)
		return fallback
	}
	n, _ := strconv.ParseInt(match[1], 10, 64)
	shift := map[string]int{"K": 10, "M": 20, "G": 30}[match[2]]
	if n < 1 || n > most>>shift {
		f.fail("must be above zero and at most %dMiB, not %s", most>>20, text)
		return fallback
	}
	return n << shift
}

// limit reads a count that may be left out.
func (f field) limit() *int64 {
	if !f.present() {
		return nil
	}
	return new(int64(f.count(1, maxBudget)))
}
