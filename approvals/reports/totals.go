package reports

import (
	"math/big"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

// Subtotal is a number of actions and the sum of their amounts.
type Subtotal struct {
	Count int
	Sum   money.Sum
}

// Totals splits what was proposed in one currency by what became of it.
type Totals struct {
	Currency string
	// Paid succeeded, Unknown may have, Open still may, and NotPaid never will. Proposed is all four.
	Paid, Unknown, Open, NotPaid, Proposed Subtotal
}

func newTotals(currency string) Totals {
	none := Subtotal{Sum: money.Sum{Currency: currency}}
	return Totals{Currency: currency, Paid: none, Unknown: none, Open: none, NotPaid: none, Proposed: none}
}

func (t *Totals) add(group models.SegmentTotal) {
	minor := new(big.Int).Lsh(big.NewInt(group.High), models.SumShift)
	minor.Add(minor, big.NewInt(group.Low))
	part := &t.NotPaid
	switch status := group.Status; {
	case status == api.StatusSucceeded:
		part = &t.Paid
	case status == api.StatusUnknown:
		part = &t.Unknown
	case !status.Done():
		part = &t.Open
	}
	for _, subtotal := range []*Subtotal{part, &t.Proposed} {
		*subtotal = Subtotal{Count: subtotal.Count + group.Count, Sum: subtotal.Sum.Plus(minor)}
	}
}

// sum adds up actions as sumsOfActions does.
type sum struct {
	count     int
	high, low int64
}

func (s *sum) add(minor int64) {
	s.count++
	s.high += minor >> models.SumShift
	s.low += minor & (1<<models.SumShift - 1)
}

func (s sum) plus(other sum) sum {
	return sum{s.count + other.count, s.high + other.high, s.low + other.low}
}

const (
	// sumsOfActions selects their count, and their amounts in two parts. Summed whole, huge amounts would overflow.
	sumsOfActions = "COUNT(*) AS count, CAST(COALESCE(SUM(amount_minor >> 24), 0) AS BIGINT) AS high, " +
		"CAST(COALESCE(SUM(amount_minor & 16777215), 0) AS BIGINT) AS low"
	sumsOfTotals = "CAST(SUM(count) AS BIGINT) AS count, CAST(SUM(high) AS BIGINT) AS high, CAST(SUM(low) AS BIGINT) AS low"
)

// sumsBy groups actions, or segments' totals, and selects the sums of each group.
func sumsBy(groupBy, sums string, rows *gorm.DB) (groups []models.SegmentTotal, err error) {
	err = rows.Select(groupBy + ", " + sums).Group(groupBy).Scan(&groups).Error
	return groups, err
}
