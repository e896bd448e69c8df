package reports

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// reviewFigures is what became of some actions, but for their amounts. Segments store it.
type reviewFigures struct {
	ByStatus        map[api.Status]int `json:"by_status"`
	Reviewed        int                `json:"reviewed"`
	Expired         int                `json:"expired"`
	DecisionsMicros []models.Instant   `json:"decisions"`
	Rules           map[string]RuleUse `json:"rules"`
}

// eachReview visits actions, of which it fills in what reviewFigures needs.
// Percentiles and the rules inside terms have no SQL that both databases share.
func eachReview(actions *gorm.DB, visit func(*models.Action)) (err error) {
	rows, err := actions.Select("created_at, status, code, parked_at, decided_at, terms").Rows()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	var a models.Action
	var terms []byte
	for rows.Next() {
		if err := rows.Scan(&a.CreatedAt, &a.Status, &a.Code, &a.ParkedAt, &a.DecidedAt, &terms); err != nil {
			return err
		}
		var matched struct {
			Rules []string `json:"rules"`
		}
		if err := json.Unmarshal(terms, &matched); err != nil {
			return fmt.Errorf("read column terms: %w", err)
		}
		a.Terms.Rules = matched.Rules
		visit(&a)
	}
	return rows.Err()
}

func (f *reviewFigures) add(a *models.Action) {
	if f.ByStatus == nil {
		f.ByStatus, f.Rules = map[api.Status]int{}, map[string]RuleUse{}
	}
	f.ByStatus[a.Status]++
	use := RuleUse{Count: 1}
	if a.Status == api.StatusRejected {
		use.Rejected = 1
	}
	if a.Reviewed() {
		f.Reviewed, use.Reviewed = f.Reviewed+1, 1
		if a.Code == api.CodeReviewExpired {
			f.Expired++
		}
		if a.DecidedAt != 0 {
			f.DecisionsMicros = append(f.DecisionsMicros, max(a.DecidedAt-a.ParkedAt, 0))
		}
	}
	for _, name := range a.Terms.Rules {
		f.Rules[name] = f.Rules[name].plus(use)
	}
}

func (use RuleUse) plus(other RuleUse) RuleUse {
	return RuleUse{Count: use.Count + other.Count, Reviewed: use.Reviewed + other.Reviewed, Rejected: use.Rejected + other.Rejected}
}

func (activity *Activity) add(f reviewFigures) {
	for status, count := range f.ByStatus {
		activity.Count += count
		activity.ByStatus[status] += count
	}
	activity.Reviewed += f.Reviewed
	activity.Expired += f.Expired
	for _, micros := range f.DecisionsMicros {
		activity.Decisions = append(activity.Decisions, micros.Sub(0))
	}
}

// readReviews fills in the steps and the rules.
func (in *Insights) readReviews(view *gorm.DB, period segments) error {
	stepOf := func(at models.Instant) int {
		return min(max(int(at.Time().Sub(in.Whole.Start)/in.Period.Step), 0), len(in.Steps)-1)
	}
	rules := map[string]RuleUse{}
	add := func(step int, figures reviewFigures) {
		in.Whole.add(figures)
		in.Steps[step].add(figures)
		for name, use := range figures.Rules {
			rules[name] = rules[name].plus(use)
		}
	}

	var stored []models.SegmentReview
	if err := period.derived(view, "segment_reviews").Find(&stored).Error; err != nil {
		return err
	}
	for _, row := range stored {
		var figures reviewFigures
		if err := json.Unmarshal(row.Figures, &figures); err != nil {
			return fmt.Errorf("read column figures: %w", err)
		}
		add(stepOf(models.InstantOfID(row.Segment)), figures)
	}
	live := make([]reviewFigures, len(in.Steps))
	for _, actions := range period.staleActions(view) {
		if err := eachReview(actions, func(a *models.Action) { live[stepOf(a.CreatedAt)].add(a) }); err != nil {
			return err
		}
	}
	for step, figures := range live {
		add(step, figures)
		slices.Sort(in.Steps[step].Decisions)
	}
	slices.Sort(in.Whole.Decisions)
	for name, use := range rules {
		use.Name = name
		in.Rules = append(in.Rules, use)
	}
	slices.SortFunc(in.Rules, func(a, b RuleUse) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name)) })
	return nil
}

func (in *Insights) readAmounts(view *gorm.DB, period segments) error {
	groups, err := sumsBy("currency, status, tool", period.derived(view, "segment_totals"), period.staleActions(view))
	amounts := map[[2]string]ToolTotals{}
	for _, group := range groups {
		if key := [2]string{group.Currency, group.Tool}; group.Currency != "" {
			totals, seen := amounts[key]
			if !seen {
				totals = ToolTotals{Tool: group.Tool, Totals: newTotals(group.Currency)}
			}
			totals.add(group)
			amounts[key] = totals
		}
	}
	in.Amounts = slices.SortedFunc(maps.Values(amounts), func(a, b ToolTotals) int {
		return cmp.Or(cmp.Compare(a.Currency, b.Currency), b.Paid.Sum.Minor().Cmp(a.Paid.Sum.Minor()), cmp.Compare(a.Tool, b.Tool))
	})
	return err
}
