package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"
)

// lifecycleCosts says whose CPU time a lifecycle takes.
type lifecycleCosts struct {
	parts []costPart
	done  int64
}

type costPart struct {
	name  string
	pid   int
	cpuOf func(pid int) (time.Duration, error)
	spent time.Duration
}

func newLifecycleCosts(r *rig) *lifecycleCosts {
	return &lifecycleCosts{parts: []costPart{
		{name: "PostgreSQL", pid: r.Postgres.PID(), cpuOf: familyCPU},
		{name: "server", pid: r.programs[0].PID(), cpuOf: ownCPU},
		{name: "worker", pid: r.programs[1].PID(), cpuOf: ownCPU},
		{name: "Redis", pid: r.Redis.PID(), cpuOf: ownCPU},
		{name: "clients and shop", pid: os.Getpid(), cpuOf: ownCPU},
	}}
}

func (c *lifecycleCosts) during(run func() (load, error)) (load, error) {
	if err := c.add(-1); err != nil {
		return load{}, err
	}
	result, err := run()
	if err != nil {
		return result, err
	}
	c.done += result.done
	return result, c.add(1)
}

func (c *lifecycleCosts) add(sign time.Duration) error {
	for i, part := range c.parts {
		used, err := part.cpuOf(part.pid)
		if err != nil {
			return err
		}
		c.parts[i].spent += sign * used
	}
	return nil
}

func (c *lifecycleCosts) print(setup Setup) {
	for _, part := range c.parts {
		setup.note("CPU time of a lifecycle: "+part.name, millis(part.spent/time.Duration(c.done)))
	}
}

var metricsAddress = regexp.MustCompile(`(http://\S+)/metrics`)

// profileRefunds saves each program's CPU and heap profiles of one more round, which counts for no figure.
func (r *rig) profileRefunds(ctx context.Context) error {
	if r.Profiles == "" {
		return nil
	}
	names := []string{"embedded"}
	if r.Postgres != nil {
		names = []string{"server", "worker"}
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, program := range r.programs {
		for kind, path := range map[string]string{"cpu": fmt.Sprintf("profile?seconds=%.0f", max(1, r.round().Seconds())), "heap": "heap"} {
			group.Go(func() error {
				_, profile, err := fetchPage(ctx, metricsAddress.FindStringSubmatch(program.Output())[1]+"/debug/pprof/"+path, nil, "")
				if err != nil {
					return err
				}
				return os.WriteFile(filepath.Join(r.Profiles, names[i]+"."+kind+".pprof"), []byte(profile), 0o600)
			})
		}
	}
	group.Go(func() error {
		_, err := driveRefunds(ctx, r.Setup, &r.clients)
		return err
	})
	return group.Wait()
}
