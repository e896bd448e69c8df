package web

import (
	"fmt"
	"math"
	"math/big"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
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
	filter.Zone, filter.Agent = in.Zone.String(), reports.EveryAgent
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

// Charts are laid out in percent and have no viewBox, so they fit any width while their text keeps its size.

// chartSeries is a group of statuses. Each has a texture as well as a colour.
type chartSeries struct {
	name, label string
	statuses    []api.Status
}

var outcomeSeries = []chartSeries{
	{"succeeded", "Succeeded", []api.Status{api.StatusSucceeded}},
	{"refused", "Denied or rejected", []api.Status{api.StatusDenied, api.StatusRejected}},
	{"failed", "Failed or unknown", []api.Status{api.StatusFailed, api.StatusUnknown}},
	{"lapsed", "Expired, cancelled or stale", []api.Status{api.StatusExpired, api.StatusCancelled, api.StatusStale}},
	{"open", "Still open", []api.Status{api.StatusSubmitted, api.StatusPending, api.StatusApproved, api.StatusRunning}},
}

func (s chartSeries) in(activity reports.Activity) (count int) {
	for _, status := range s.statuses {
		count += activity.ByStatus[status]
	}
	return count
}

type chartTick struct{ at, label string }

type chartBar struct{ series, x, y, width, height, title string }

// chartSpan is one step's median and 95th percentile.
type chartSpan struct{ x, median, slow, title string }

func svgPercent(fraction float64) string { return strconv.FormatFloat(fraction*100, 'f', 2, 64) + "%" }

func stepLabel(period reports.Period, start time.Time) string {
	if period.Step < 24*time.Hour {
		return start.Format("15:04")
	}
	return start.Format("2 Jan")
}

func stepName(period reports.Period, start time.Time) string {
	switch {
	case period.Step < 24*time.Hour:
		return start.Format("2 Jan 15:04 MST") // An hour comes twice when the clocks go back.
	case period.Step > 24*time.Hour:
		return start.Format("Week of 2 Jan 2006")
	}
	return start.Format("Mon 2 Jan")
}

func stepCentre(in *reports.Insights, step int) string {
	return svgPercent((float64(step) + 0.5) / float64(len(in.Steps)))
}

// timeTicks labels at most five steps, which fit a phone, and always the last.
func timeTicks(in *reports.Insights) (ticks []chartTick) {
	for i := len(in.Steps) - 1; i >= 0; i -= (len(in.Steps) + 4) / 5 {
		ticks = append(ticks, chartTick{stepCentre(in, i), stepLabel(in.Period, in.Steps[i].Start)})
	}
	return ticks
}

// roundStep returns the least of 1, 2, 5, 10, 20… that reaches most in five steps.
func roundStep(most int) int {
	for power := 1; ; power *= 10 {
		for _, step := range []int{power, 2 * power, 5 * power} {
			if 5*step >= most {
				return step
			}
		}
	}
}

func volumeChart(in *reports.Insights) (scale []chartTick, bars []chartBar) {
	most := 1
	for _, step := range in.Steps {
		most = max(most, step.Count)
	}
	unit := roundStep(most)
	top := (most + unit - 1) / unit * unit
	for n := 0; n <= top; n += unit {
		scale = append(scale, chartTick{svgPercent(1 - float64(n)/float64(top)), thousands(n)})
	}
	slot := 1 / float64(len(in.Steps))
	for i, step := range in.Steps {
		stacked := 0
		for _, series := range outcomeSeries {
			if count := series.in(step); count > 0 {
				stacked += count
				bars = append(bars, chartBar{
					series: series.name, x: svgPercent((float64(i) + 0.15) * slot), width: svgPercent(0.7 * slot),
					y: svgPercent(1 - float64(stacked)/float64(top)), height: svgPercent(float64(count) / float64(top)),
					title: fmt.Sprintf("%s. %s: %s of %s", stepName(in.Period, step.Start), series.label, thousands(count), thousands(step.Count)),
				})
			}
		}
	}
	return scale, bars
}

// decisionChart has a logarithmic scale, since decisions take seconds or days.
func decisionChart(in *reports.Insights) (scale []chartTick, spans []chartSpan) {
	slowest := time.Minute
	for _, step := range in.Steps {
		slowest = max(slowest, step.Decisions.Percentile(95))
	}
	var marks []time.Duration
	for _, mark := range []time.Duration{
		time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 12 * time.Hour, 4 * 24 * time.Hour, 30 * 24 * time.Hour, slowest,
	} {
		if marks = append(marks, mark); mark >= slowest {
			break
		}
	}
	height := func(d time.Duration) string {
		return svgPercent(1 - math.Log(max(d.Seconds(), 1))/math.Log(marks[len(marks)-1].Seconds()))
	}
	for _, mark := range marks {
		scale = append(scale, chartTick{height(mark), formatWait(mark)})
	}
	for i, step := range in.Steps {
		if d := step.Decisions; len(d) > 0 {
			spans = append(spans, chartSpan{
				x: stepCentre(in, i), median: height(d.Percentile(50)), slow: height(d.Percentile(95)),
				title: fmt.Sprintf("%s. Median %s, 95th percentile %s", stepName(in.Period, step.Start), waitAt(d, 50), waitAt(d, 95)),
			})
		}
	}
	return scale, spans
}
