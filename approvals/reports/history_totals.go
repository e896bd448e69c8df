package reports

import (
	"cmp"
	"math/big"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

const (
	// quickTotals is about how many actions are read for totals that the segments do not have, unless all are asked for.
	quickTotals = 8000

	sumsOfTotals = "CAST(SUM(count) AS BIGINT) AS count, CAST(SUM(high) AS BIGINT) AS high, CAST(SUM(low) AS BIGINT) AS low"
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
	minor := new(big.Int).Lsh(big.NewInt(group.High), selection.SumShift)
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

func sumOf(a *models.Action) models.SegmentTotal {
	return models.SegmentTotal{Currency: a.Currency, Status: a.Status, Count: 1, High: a.AmountMinor >> selection.SumShift, Low: a.AmountMinor & (1<<selection.SumShift - 1)}
}

// sumsBy groups some segments' totals, unless they are nil, and then each selection of actions. A group can come more than once.
func sumsBy(columns string, totals *gorm.DB, selections []*gorm.DB) (groups []models.SegmentTotal, err error) {
	if totals != nil {
		if err := totals.Select(columns + ", " + sumsOfTotals).Group(columns).Scan(&groups).Error; err != nil {
			return nil, err
		}
	}
	for _, actions := range selections {
		var more []models.SegmentTotal
		if err := actions.Select(columns + ", " + selection.Sums).Group(columns).Scan(&more).Error; err != nil {
			return nil, err
		}
		groups = append(groups, more...)
	}
	return groups, nil
}

// totalActions is for a filter that the segments' totals cannot answer.
func (h *History) totalActions(sifter sifter, period segments, selected selector, all bool) error {
	var counted segments
	err := sifter.newestFirst(period, func(likely segments) (bool, error) {
		if counted = slices.Concat(likely, counted); !all {
			counted, h.CountedSince = counted.newest(quickTotals)
		}
		return h.CountedSince != 0, nil
	})
	if err != nil {
		return err
	}
	return h.readTotals(nil, counted.runs(selected))
}

func (h *History) readTotals(totals *gorm.DB, selections []*gorm.DB) error {
	groups, err := sumsBy("currency, status", totals, selections)
	h.addUp(groups)
	return err
}

func (h *History) addUp(groups []models.SegmentTotal) {
	slices.SortFunc(groups, func(a, b models.SegmentTotal) int { return cmp.Compare(a.Currency, b.Currency) })
	for _, group := range groups {
		h.Count += group.Count
		if group.Currency == "" {
			continue
		}
		if len(h.Totals) == 0 || h.Totals[len(h.Totals)-1].Currency != group.Currency {
			h.Totals = append(h.Totals, newTotals(group.Currency))
		}
		h.Totals[len(h.Totals)-1].add(group)
	}
}

// newest returns the last segments that hold at most so many actions. If that leaves any out, it also returns where they begin.
func (all segments) newest(actions int) (_ segments, since models.Instant) {
	for i, s := range slices.Backward(all) {
		if actions -= s.Size; actions < 0 {
			return all[i+1:], models.InstantOfID(s.EndID)
		}
	}
	return all, 0
}
