// Package bench measures the built programs against their targets, on servers that it starts on loopback.
package bench

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// Setup is what every benchmark is given.
type Setup struct {
	// Bin holds the built programs.
	Bin string
	// Scale multiplies sizes and durations. The targets are meant for 1.
	Scale float64
	// Profiles is a folder for the programs' profiles, or empty.
	Profiles string
	// Out gets the figures.
	Out io.Writer

	// prefix names the deployment before each figure.
	prefix string
}

var (
	//go:embed shop.yaml
	shopPolicy string
	//go:embed office.yaml
	officePolicy string
	//go:embed limits.yaml
	limitsPolicy string
	//go:embed sizes.yaml
	sizesPolicy string

	shopPlan   = plan{policy: shopPolicy, env: []string{"TWOKEY_METRICS_LISTEN=127.0.0.1:0"}, verified: true}
	officePlan = plan{policy: officePolicy}
	limitsPlan = plan{policy: limitsPolicy, capped: true}
	sizesPlan  = plan{policy: sizesPolicy}
)

type benchmark struct {
	name string
	run  func(context.Context, Setup) error
}

var benchmarks = []benchmark{
	{"lifecycles", lifecycles},
	{"latency", latencies},
	{"local", localCalls},
	{"fairness", fairness},
	{"totals", totals},
	{"burst", burst},
	{"storage", storage},
	{"interfaces", interfaces},
	{"limits", limits},
	{"sockets", sockets},
	{"reports", reports},
	{"audit", auditLog},
	{"idle", idle},
}

// Names lists the benchmarks in the order that they run.
func Names() []string {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	return names
}

// Run runs the named benchmarks, or all of them. A missed target is reported, and is no error.
func Run(ctx context.Context, setup Setup, names []string) error {
	for _, name := range names {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no benchmark %q; choose from %s", name, strings.Join(Names(), ", "))
		}
	}
	if setup.Profiles != "" {
		if err := os.MkdirAll(setup.Profiles, 0o750); err != nil {
			return err
		}
	}
	for _, b := range benchmarks {
		if len(names) > 0 && !slices.Contains(names, b.name) {
			continue
		}
		fmt.Fprintln(setup.Out, "==", b.name)
		if err := b.run(ctx, setup); err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
	}
	return nil
}

// scaled returns a size under the setup's scale, and at least 1.
func (s Setup) scaled(size int) int { return max(1, int(float64(size)*s.Scale)) }

// note prints a figure that has no target.
func (s Setup) note(measure, value string) {
	fmt.Fprintf(s.Out, "%-80s %14s\n", s.prefix+measure, value)
}

// judge prints a figure beside its target.
func (s Setup) judge(measure, value, target string, met bool) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Fprintf(s.Out, "%-80s %14s   %-6s %s\n", s.prefix+measure, value, verdict, target)
}

// judgeTime is judge for a time that has an upper bound.
func (s Setup) judgeTime(measure string, took, most time.Duration) {
	s.judge(measure, millis(took), "at most "+most.String(), took <= most)
}

// judgeRatio is judge for a ratio that has an upper bound.
func (s Setup) judgeRatio(measure string, ratio, most float64) {
	s.judge(measure, fmt.Sprintf("%.2f", ratio), fmt.Sprint("at most ", most), ratio <= most)
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

// percentile returns the nearest-rank percentile of at least one sample.
func percentile[Sample cmp.Ordered](samples []Sample, percent int) Sample {
	return slices.Sorted(slices.Values(samples))[(len(samples)*percent+99)/100-1]
}
