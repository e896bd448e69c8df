package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	lifecycleClients = 32
	lifecycleRounds  = 3
	lifecycleRound   = 10 * time.Second
)

// lifecycles measures whole refunds a second. The floor, DBOS and both deployments take turns, so that a machine's moods hit all.
func lifecycles(ctx context.Context, setup Setup) error {
	return shopPlan.on(ctx, setup, true, func(distributed *rig) error {
		return shopPlan.on(ctx, setup, false, func(embedded *rig) error { return compareLifecycles(ctx, setup, distributed, embedded) })
	})
}

func compareLifecycles(ctx context.Context, setup Setup, distributed, embedded *rig) error {
	pool, err := openFloor(ctx, distributed.Postgres.URL)
	if err != nil {
		return err
	}
	defer pool.Close()
	dbos, err := startPeer(ctx, distributed.Dir, distributed.Postgres.URL)
	if err != nil {
		return err
	}
	defer dbos.close()

	costs := newLifecycleCosts(distributed)
	contenders := []struct {
		name  string
		round func() (load, error)
		rates []float64
	}{
		{name: "Floor", round: func() (load, error) {
			return drive(ctx, setup, func(ctx context.Context) error { return floorLifecycle(ctx, pool) })
		}},
		{name: "DBOS", round: func() (load, error) { return driveRefunds(ctx, setup, &dbos.clients) }},
		{name: "Embedded", round: func() (load, error) { return driveRefunds(ctx, setup, &embedded.clients) }},
		{name: "Distributed", round: func() (load, error) {
			return costs.during(func() (load, error) { return driveRefunds(ctx, setup, &distributed.clients) })
		}},
	}
	for range lifecycleRounds {
		for i, contender := range contenders {
			done, err := contender.round()
			if err != nil {
				return fmt.Errorf("%s: %w", contender.name, err)
			}
			contenders[i].rates = append(contenders[i].rates, done.rate())
		}
	}
	var unsealed int
	if err := pool.QueryRow(ctx, "SELECT COUNT(*) FROM events WHERE position IS NULL").Scan(&unsealed); err != nil {
		return err
	}
	rates := map[string]float64{}
	for _, contender := range contenders {
		setup.note(contender.name+", lifecycles a second", spread(contender.rates))
		rates[contender.name] = median(contender.rates)
	}
	for _, name := range []string{"Distributed", "Embedded"} {
		ratio := rates[name] / rates["DBOS"]
		setup.judge(name+", times DBOS", fmt.Sprintf("%.2f", ratio), "at least 2", ratio >= 2)
	}
	setup.note("Distributed, share of the floor", fmt.Sprintf("%.2f", rates["Distributed"]/rates["Floor"]))
	setup.note("Events not yet sealed when the load ends", fmt.Sprint(unsealed))
	costs.print(setup)
	if err := printPeakSizes(setup, distributed, embedded); err != nil {
		return err
	}
	return errors.Join(distributed.profileRefunds(ctx), embedded.profileRefunds(ctx))
}

func printPeakSizes(setup Setup, distributed, embedded *rig) error {
	both, err := usageOf(distributed.programs...)
	if err != nil {
		return err
	}
	setup.judge("Server plus worker, peak resident", megabytes(both.peakBytes), "under 100 MB", both.peakBytes < 100e6)
	alone, err := usageOf(embedded.programs...)
	if err != nil {
		return err
	}
	setup.note("Embedded, peak resident", megabytes(alone.peakBytes))
	return nil
}

// load is how many lifecycles ended in how long.
type load struct {
	done int64
	took time.Duration
}

func (l load) rate() float64 { return float64(l.done) / l.took.Seconds() }

func (s Setup) round() time.Duration { return time.Duration(s.scaled(int(lifecycleRound))) }

// drive has every client repeat a lifecycle for one round, and finish its last.
func drive(ctx context.Context, setup Setup, lifecycle func(context.Context) error) (load, error) {
	var done atomic.Int64
	started := time.Now()
	clients, ctx := errgroup.WithContext(ctx)
	for range lifecycleClients {
		clients.Go(func() error {
			for ; time.Since(started) < setup.round(); done.Add(1) {
				if err := lifecycle(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := clients.Wait()
	return load{done: done.Load(), took: time.Since(started)}, err
}

func driveRefunds(ctx context.Context, setup Setup, of *clients) (load, error) {
	return drive(ctx, setup, func(ctx context.Context) error {
		_, err := of.refund(ctx)
		return err
	})
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func spread(values []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", median(values), slices.Min(values), slices.Max(values))
}
