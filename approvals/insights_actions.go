package approvals

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// readActions takes all its figures from one pass over the period, so that they agree with each other.
// Percentiles and the rules inside terms have no SQL that both databases share.
func (in *Insights) readActions(actions *gorm.DB) (err error) {
	start := models.InstantOf(in.Whole.Start)
	rows, err := actions.Where("id >= ?", models.FirstID(models.ActionIDPrefix, start)).
		Select("created_at, status, code, tool, currency, amount_minor, parked_at, decided_at, terms").Rows()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	amounts, rules := map[[2]string]ToolTotals{}, map[string]RuleUse{}
	var a models.Action
	var terms []byte
	for rows.Next() {
		if err := rows.Scan(&a.CreatedAt, &a.Status, &a.Code, &a.Tool, &a.Currency, &a.AmountMinor, &a.ParkedAt, &a.DecidedAt, &terms); err != nil {
			return err
		}
		var matched struct {
			Rules []string `json:"rules"`
		}
		if err := json.Unmarshal(terms, &matched); err != nil {
			return fmt.Errorf("read column terms: %w", err)
		}
		step := int(a.CreatedAt.Sub(start) / in.Period.Step)
		in.Whole.add(&a)
		in.Steps[min(max(step, 0), len(in.Steps)-1)].add(&a)
		for _, name := range matched.Rules {
			rules[name] = rules[name].with(&a)
		}
		if key := [2]string{a.Currency, a.Tool}; a.Currency != "" {
			totals, seen := amounts[key]
			if !seen {
				totals = ToolTotals{Tool: a.Tool, Totals: newTotals(a.Currency)}
			}
			totals.add(a.Status, 1, big.NewInt(a.AmountMinor))
			amounts[key] = totals
		}
	}
	in.rank(amounts, rules)
	return rows.Err()
}

func (activity *Activity) add(a *models.Action) {
	activity.Count++
	activity.ByStatus[a.Status]++
	if !a.Reviewed() {
		return
	}
	activity.Reviewed++
	if a.Code == api.CodeReviewExpired {
		activity.Expired++
	}
	if a.DecidedAt != 0 {
		activity.Decisions = append(activity.Decisions, max(a.DecidedAt.Sub(a.ParkedAt), 0))
	}
}

func (use RuleUse) with(a *models.Action) RuleUse {
	use.Count++
	if a.Reviewed() {
		use.Reviewed++
	}
	if a.Status == api.StatusRejected {
		use.Rejected++
	}
	return use
}

func (in *Insights) rank(amounts map[[2]string]ToolTotals, rules map[string]RuleUse) {
	slices.Sort(in.Whole.Decisions)
	for _, step := range in.Steps {
		slices.Sort(step.Decisions)
	}
	for _, totals := range amounts {
		in.Amounts = append(in.Amounts, totals)
	}
	slices.SortFunc(in.Amounts, func(a, b ToolTotals) int {
		return cmp.Or(cmp.Compare(a.Currency, b.Currency), b.Paid.Sum.Minor().Cmp(a.Paid.Sum.Minor()), cmp.Compare(a.Tool, b.Tool))
	})
	for name, use := range rules {
		use.Name = name
		in.Rules = append(in.Rules, use)
	}
	slices.SortFunc(in.Rules, func(a, b RuleUse) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name)) })
}
