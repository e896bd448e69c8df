package reports

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

// Period is a run of equal steps in UTC, of which the last holds the present.
type Period struct {
	Name, Label string
	Step        time.Duration
	Steps       int
}

// Periods lists the periods that insights can cover.
func Periods() []Period {
	return []Period{
		{"24h", "24 hours", time.Hour, 24}, {"7d", "7 days", day, 7}, {"30d", "30 days", day, 30},
		{"90d", "90 days", day, 90}, {"52w", "52 weeks", 7 * day, 52},
	}
}

// Insights describes the actions that were submitted in a period, and the votes that were cast in it.
type Insights struct {
	Period Period
	// Whole covers the period, and Steps each of its steps.
	Whole Activity
	Steps []Activity
	// Amounts is by currency and then largest first. Rules and Reviewers are busiest first.
	Amounts   []ToolTotals
	Rules     []RuleUse
	Reviewers []ReviewerHabits
}

// Activity is what became of the actions that were submitted in some stretch of time.
type Activity struct {
	Start    time.Time
	Count    int
	ByStatus map[api.Status]int
	// Reviewed counts those sent to people, and Expired those of them that nobody decided in time.
	Reviewed, Expired int
	// Decisions holds the time from being sent to review to being approved or rejected.
	Decisions Durations
}

// Durations is a sample, shortest first.
type Durations []time.Duration

// Percentile returns the shortest duration that p percent of the sample do not exceed, or zero for an empty one.
func (d Durations) Percentile(p int) time.Duration {
	if len(d) == 0 {
		return 0
	}
	return d[max((len(d)*p+99)/100, 1)-1]
}

// ToolTotals is the amounts of one tool in one currency.
type ToolTotals struct {
	Tool string
	Totals
}

// RuleUse counts the actions that a rule matched.
type RuleUse struct {
	Name                      string
	Count, Reviewed, Rejected int
}

// Insights returns the figures of the named period, by default 30 days, to an auditor or an admin.
func (s *Service) Insights(ctx context.Context, caller auth.Caller, periodName string) (*Insights, error) {
	if caller.Require(models.RoleAuditor) != nil && caller.Require(models.RoleAdmin) != nil {
		return nil, api.Problemf(api.ProblemForbidden, "This needs the auditor or the admin role.")
	}
	chosen := slices.IndexFunc(Periods(), func(p Period) bool { return p.Name == cmp.Or(periodName, "30d") })
	if chosen < 0 {
		return nil, api.Problemf(api.ProblemInvalidParameter, "%q is not a period. Choose 24h, 7d, 30d, 90d or 52w.", periodName)
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	period := Periods()[chosen]
	// Go's zero time is a Monday at midnight UTC, so days and weeks begin where they should.
	start := now.Time().Truncate(period.Step).Add(-time.Duration(period.Steps-1) * period.Step)
	insights := &Insights{Period: period, Whole: Activity{Start: start, ByStatus: map[api.Status]int{}}}
	for i := range period.Steps {
		insights.Steps = append(insights.Steps, Activity{Start: start.Add(time.Duration(i) * period.Step), ByStatus: map[api.Status]int{}})
	}
	// One snapshot makes the figures agree with each other.
	return insights, s.db.Survey(ctx, insights.read)
}

func (in *Insights) read(view *gorm.DB) error {
	all, err := segmentsIn(view)
	if err != nil {
		return err
	}
	start := models.InstantOf(in.Whole.Start)
	in.Reviewers, err = reviewerHabits(view, all, start)
	if in.Period.Step < day { // The figures of a segment's actions do not tell hours apart.
		all = unsegmented()
	}
	period := all.between(models.FirstID(models.ActionIDPrefix, start), endOfIDs)
	return errors.Join(err, in.readReviews(view, period), in.readAmounts(view, period))
}
