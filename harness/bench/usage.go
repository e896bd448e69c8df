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
		cpu, err := ownCPU(process.PID())
		if err != nil {
			return total, err
		}
		status, err := proc.NewStatus()
		if err != nil {
			return total, err
		}
		total.cpu += cpu
		total.peakBytes += status.VmHWM
	}
	return total, nil
}

// familyCPU returns the CPU time of a process and its children, running or ended. That is all of PostgreSQL.
func familyCPU(pid int) (total time.Duration, err error) {
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		// One that cannot be read has just ended.
		if stat, err := process.Stat(); err == nil && (stat.PID == pid || stat.PPID == pid) {
			stat.UTime += uint(stat.CUTime + stat.CSTime)
			total += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return total, err
}

// ownCPU returns the CPU time of one process.
func ownCPU(pid int) (time.Duration, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

func megabytes(bytes uint64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }
