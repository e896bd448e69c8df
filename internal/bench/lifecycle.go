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

// lifecycles measures whole refunds a second. The floor and Twokey take turns, so that a machine's moods hit both.
func lifecycles(ctx context.Context, setup Setup) error {
	if err := withRefundDesk(ctx, setup, true, distributedLifecycles); err != nil {
		return err
	}
	return withRefundDesk(ctx, setup, false, embeddedLifecycles)
}

// withRefundDesk runs a measurement, which counts only if the audit log verifies afterwards.
func withRefundDesk(ctx context.Context, setup Setup, distributed bool, measure func(context.Context, Setup, *refundDesk) error) (err error) {
	desk, err := openRefundDesk(ctx, setup.Bin, distributed)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, desk.close()) }()
	if err := measure(ctx, setup, desk); err != nil {
		return err
	}
	_, err = desk.Twokey(ctx, "", "audit", "verify")
	return err
}

func distributedLifecycles(ctx context.Context, setup Setup, desk *refundDesk) error {
	pool, err := openFloor(ctx, desk.Postgres.URL)
	if err != nil {
		return err
	}
	defer pool.Close()

	var floors, rates []float64
	costs := newLifecycleCosts(desk)
	for range lifecycleRounds {
		floor, err := drive(ctx, setup, func(ctx context.Context) error { return floorLifecycle(ctx, pool) })
		if err != nil {
			return err
		}
		twokey, err := costs.during(func() (load, error) { return driveRefunds(ctx, setup, desk) })
		if err != nil {
			return err
		}
		floors, rates = append(floors, floor.rate()), append(rates, twokey.rate())
	}
	var unsealed int
	if err := pool.QueryRow(ctx, "SELECT COUNT(*) FROM events WHERE position IS NULL").Scan(&unsealed); err != nil {
		return err
	}
	setup.note("Floor, lifecycles a second", spread(floors))
	setup.note("Distributed, lifecycles a second", spread(rates))
	share := median(rates) / median(floors)
	setup.judge("Distributed, share of the floor", fmt.Sprintf("%.2f", share), "at least 0.35", share >= 0.35)
	setup.note("Events not yet sealed when the load ends", fmt.Sprint(unsealed))
	costs.print(setup)

	used, err := usageOf(desk.programs...)
	if err != nil {
		return err
	}
	setup.judge("Server plus worker, peak resident", megabytes(used.peakBytes), "under 150 MB", used.peakBytes < 150e6)
	return profileRefunds(ctx, setup, desk)
}

func embeddedLifecycles(ctx context.Context, setup Setup, desk *refundDesk) error {
	embedded, err := driveRefunds(ctx, setup, desk)
	if err != nil {
		return err
	}
	used, err := usageOf(desk.programs...)
	if err != nil {
		return err
	}
	setup.note("Embedded, lifecycles a second", fmt.Sprintf("%.0f", embedded.rate()))
	setup.note("Embedded, peak resident", megabytes(used.peakBytes))
	return profileRefunds(ctx, setup, desk)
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

func driveRefunds(ctx context.Context, setup Setup, desk *refundDesk) (load, error) {
	return drive(ctx, setup, func(ctx context.Context) error {
		_, err := desk.refund(ctx)
		return err
	})
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func spread(values []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", median(values), slices.Min(values), slices.Max(values))
}
