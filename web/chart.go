package web

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
)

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
