package bench

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"

	"github.com/twokey/twokey/internal/throwaway"
)

// usage is what some processes have used since they started.
type usage struct {
	cpu time.Duration
	// peakBytes is the sum of each one's highest resident size.
	peakBytes uint64
}

// usageOf reads /proc, so the benchmarks need Linux.
func usageOf(processes ...*throwaway.Process) (total usage, err error) {
	for _, process := range processes {
		proc, err := procfs.NewProc(process.PID())
		if err != nil {
			return total, err
		}
		stat, err := proc.Stat()
		if err != nil {
			return total, err
		}
		status, err := proc.NewStatus()
		if err != nil {
			return total, err
		}
		total.cpu += time.Duration(stat.CPUTime() * float64(time.Second))
		total.peakBytes += status.VmHWM
	}
	return total, nil
}

func megabytes(bytes uint64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }
