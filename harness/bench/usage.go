package bench

import (
	"context"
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

// cpuTimes returns what the programs have used, and what PostgreSQL has with all its processes.
func (r *rig) cpuTimes() (own, database time.Duration, err error) {
	used, err := usageOf(r.programs...)
	if err != nil || r.Postgres == nil {
		return used.cpu, 0, err
	}
	database, err = familyCPU(r.Postgres.PID())
	return used.cpu, database, err
}

func (r *rig) cpu() (time.Duration, error) {
	own, database, err := r.cpuTimes()
	return own + database, err
}

// awaitRest waits until the work that earlier actions left is done, so that what follows does not pay for it.
func (r *rig) awaitRest(ctx context.Context) error {
	if r.Postgres != nil {
		if err := r.exec(ctx, "VACUUM ANALYZE"); err != nil {
			return err
		}
	}
	const window = 500 * time.Millisecond
	before, err := r.cpu()
	if err != nil {
		return err
	}
	return await(ctx, "the deployment is at rest", window, func() (bool, error) {
		now, err := r.cpu()
		used := now - before
		before = now
		return used <= window/5, err
	})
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
