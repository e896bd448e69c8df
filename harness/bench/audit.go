package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

const (
	auditEvents = 1_000_000
	// auditSlack is how much more time an event, or memory a command, may take at ten times the size.
	auditSlack = 1.5
)

// commandCost is what one run of a command took.
type commandCost struct {
	took      time.Duration
	peakBytes uint64
}

func auditLog(ctx context.Context, setup Setup) error {
	large := setup.scaled(auditEvents)
	fmt.Fprintf(setup.Out, "%d events and a tenth of that: of actions that ran and were erased, and as many that were denied and have payloads.\n", large)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		stories, err := r.shortStories(ctx)
		if err != nil {
			return err
		}
		key, err := r.Twokey(ctx, "", "audit", "key")
		if err != nil {
			return err
		}
		bundle := filepath.Join(r.Dir, "bundle.jsonl")
		var before []commandCost
		for _, size := range []int{large / 10, large} {
			events, err := r.growLog(ctx, stories, size)
			if err != nil {
				return err
			}
			verified := fmt.Sprintf("verifies: %d sealed events", events+1) // The export logs itself.
			for i, command := range []struct {
				name, prints string
				args         []string
			}{
				{"export", "", []string{"export", "--payloads", "--output", bundle}},
				{"verify the bundle", verified, []string{"verify", bundle, "--key", key}},
				{"verify the database", verified, []string{"verify"}},
			} {
				cost, err := r.costOf(ctx, command.prints, append([]string{"audit"}, command.args...))
				if err != nil {
					return err
				}
				if size < large {
					before = append(before, cost)
					continue
				}
				name, tenth := command.name, before[i]
				r.judge(fmt.Sprintf("%s (%.1f s at a tenth)", name, tenth.took.Seconds()), fmt.Sprintf("%.1f s", cost.took.Seconds()),
					fmt.Sprintf("linear: at most %.0f times that", 10*auditSlack), cost.took.Seconds() <= 10*auditSlack*tenth.took.Seconds())
				r.judge(fmt.Sprintf("%s, peak size (%s at a tenth)", name, megabytes(tenth.peakBytes)), megabytes(cost.peakBytes),
					fmt.Sprintf("flat: at most %.1f times that", auditSlack), float64(cost.peakBytes) <= auditSlack*float64(tenth.peakBytes))
			}
			if err := os.Remove(bundle); err != nil {
				return err
			}
		}
		return nil
	})
}

// costOf watches the peak in /proc: the one that comes with the exit status counts the parent's memory too.
func (r *rig) costOf(ctx context.Context, prints string, args []string) (cost commandCost, err error) {
	var output bytes.Buffer
	command, began := r.Command(ctx, "twokey", args...), time.Now()
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		return cost, err
	}
	process, err := procfs.NewProc(command.Process.Pid)
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case <-time.After(20 * time.Millisecond):
			if status, err := process.NewStatus(); err == nil { // It may just have ended.
				cost.peakBytes = max(cost.peakBytes, status.VmHWM)
			}
		case failure := <-ended:
			if cost.took, err = time.Since(began), errors.Join(err, failure); err != nil || !strings.Contains(output.String(), prints) {
				return cost, errors.Join(err, fmt.Errorf("twokey %s should print %q:\n%s", strings.Join(args, " "), prints, &output))
			}
			return cost, nil
		}
	}
}
