package approvals

import (
	"math/big"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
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

func (t *Totals) add(status api.Status, count int, minor *big.Int) {
	part := &t.NotPaid
	switch {
	case status == api.StatusSucceeded:
		part = &t.Paid
	case status == api.StatusUnknown:
		part = &t.Unknown
	case !status.Done():
		part = &t.Open
	}
	for _, subtotal := range []*Subtotal{part, &t.Proposed} {
		*subtotal = Subtotal{Count: subtotal.Count + count, Sum: subtotal.Sum.Plus(minor)}
	}
}

// totalsOf sums the high and low bits of amounts apart, since SQLite fails on a sum past 64 bits.
func totalsOf(actions *gorm.DB) (count int, totals []Totals, err error) {
	var groups []struct {
		Currency  string
		Status    api.Status
		Count     int
		High, Low int64
	}
	err = actions.Select(`currency, status, COUNT(*) AS count,
		CAST(SUM(amount_minor >> 24) AS BIGINT) AS high, CAST(SUM(amount_minor & 16777215) AS BIGINT) AS low`).
		Group("currency, status").Order("currency").Scan(&groups).Error
	for _, group := range groups {
		count += group.Count
		if group.Currency == "" {
			continue
		}
		if len(totals) == 0 || totals[len(totals)-1].Currency != group.Currency {
			totals = append(totals, newTotals(group.Currency))
		}
		minor := new(big.Int).Lsh(big.NewInt(group.High), 24)
		totals[len(totals)-1].add(group.Status, group.Count, minor.Add(minor, big.NewInt(group.Low)))
	}
	return count, totals, err
}
