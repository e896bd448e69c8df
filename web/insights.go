package web

import (
	"fmt"
	"math/big"
	"net/url"
	"strings"
	"time"

	"github.com/twokey/twokey/approvals/reports"
)

// InsightsView is the insights page.
type InsightsView struct {
	Page Page
	// Zone is as it was typed.
	Zone string
	// Insights is nil if Fault says what is wrong with the address.
	Insights *reports.Insights
	Fault    string
}

// periodURL names the zone, since an address with a period and no zone means UTC.
func (v InsightsView) periodURL(period reports.Period) string {
	return address("/insights", url.Values{"tz": {v.Page.Zone.String()}}, "period", period.Name)
}

// historyFilter is short for what every link of the page makes.
type historyFilter = reports.HistoryFilter

// busiestRules is how many rules the page ranks.
const busiestRules = 10

const noFigure = "–"

func fractionOf(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// formatRate never rounds to none or all, which would say more than is true.
func formatRate(part, whole int) string {
	switch rate := 100 * fractionOf(part, whole); {
	case whole == 0:
		return noFigure
	case part == 0, part == whole:
		return fmt.Sprintf("%.0f%%", rate)
	default:
		return fmt.Sprintf("%.1f%%", min(max(rate, 0.1), 99.9))
	}
}

func formatWait(wait time.Duration) string {
	if wait < time.Second {
		return "< 1 s"
	}
	return strings.TrimSuffix(formatDuration(wait), " 0 min")
}

func waitAt(sample reports.Durations, percentile int) string {
	if len(sample) == 0 {
		return noFigure
	}
	return formatWait(sample.Percentile(percentile))
}

// reviewsEnded counts the reviews that were decided or ran out. Those still pending could go either way.
func reviewsEnded(activity reports.Activity) int { return len(activity.Decisions) + activity.Expired }

// paidShare compares a tool with the largest in its own currency, which comes first.
func paidShare(amounts []reports.ToolTotals, row reports.ToolTotals) float64 {
	for _, largest := range amounts {
		if whole := largest.Paid.Sum.Minor(); largest.Currency == row.Currency && whole.Sign() > 0 {
			share, _ := new(big.Rat).SetFrac(row.Paid.Sum.Minor(), whole).Float64()
			return share
		}
	}
	return 0
}

// historyBehind returns the address of the actions behind a figure about some stretch of the period.
func historyBehind(in *reports.Insights, stretch reports.Activity, filter reports.HistoryFilter) string {
	filter.Zone = in.Zone.String()
	if in.Period.Step < 24*time.Hour {
		filter.Since, filter.Until = stretch.Start.Format(time.RFC3339), stretch.End.Format(time.RFC3339)
	} else {
		filter.From, filter.To = stretch.Start.Format(time.DateOnly), stretch.End.Add(-time.Second).Format(time.DateOnly)
	}
	if stretch.End.Sub(stretch.Start) > reports.WholeTotalsPeriod {
		return address("/history", filter.Query(), "totals", "all")
	}
	return historyURL(filter)
}

func outcomeColumns() (labels []string) {
	for _, series := range outcomeSeries {
		labels = append(labels, series.label)
	}
	return append(labels, "All")
}
