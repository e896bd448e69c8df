package money

import (
	"fmt"
	"math/big"
	"strings"

	"github.com/bojanz/currency"
)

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
