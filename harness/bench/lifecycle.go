package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/internal/throwaway"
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
	// The floor uses the deployment's own database, with a connection for each client.
	pool, err := pgxpool.New(ctx, fmt.Sprint(distributed.Postgres.URL, "&pool_max_conns=", lifecycleClients))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, floorSchema); err != nil {
		return err
	}
	peerShop := newShop()
	defer peerShop.Close()
	dbos, peer, err := distributed.startPeer(ctx, peerShop)
	if err != nil {
		return err
	}
	defer peer.Kill()

	costs := newLifecycleCosts(distributed)
	contenders := []struct {
		name  string
		round func() (load, error)
	}{
		{"Floor", func() (load, error) {
			return drive(ctx, setup, func(ctx context.Context) error { return floorLifecycle(ctx, pool) })
		}},
		{"DBOS", func() (load, error) { return driveRefunds(ctx, setup, dbos) }},
		{"Embedded", func() (load, error) { return driveRefunds(ctx, setup, &embedded.clients) }},
		{"Distributed", func() (load, error) { return costs.ofRound(ctx, distributed) }},
	}
	rates := map[string][]float64{}
	for range lifecycleRounds {
		for _, contender := range contenders {
			done, err := contender.round()
			if err != nil {
				return fmt.Errorf("%s: %w", contender.name, err)
			}
			rates[contender.name] = append(rates[contender.name], done.rate())
		}
	}
	var unsealed int
	if err := pool.QueryRow(ctx, "SELECT COUNT(*) FROM events WHERE position IS NULL").Scan(&unsealed); err != nil {
		return err
	}
	median := func(name string) float64 { return percentile(rates[name], 50) }
	for _, c := range contenders {
		spread := fmt.Sprintf("%.0f (%.0f to %.0f)", median(c.name), slices.Min(rates[c.name]), slices.Max(rates[c.name]))
		setup.note(c.name+", lifecycles a second", spread)
	}
	for _, name := range []string{"Distributed", "Embedded"} {
		ratio := median(name) / median("DBOS")
		setup.judge(name+", times DBOS", fmt.Sprintf("%.2f", ratio), "at least 2", ratio >= 2)
	}
	setup.note("Distributed, share of the floor", fmt.Sprintf("%.2f", median("Distributed")/median("Floor")))
	setup.note("Events not yet sealed when the load ends", fmt.Sprint(unsealed))
	for _, part := range costs.parts {
		setup.note("CPU time of a lifecycle: "+part.name, millis(part.spent/time.Duration(costs.done)))
	}
	both, bothErr := sumOver(distributed, peakBytes)
	alone, aloneErr := sumOver(embedded, peakBytes)
	if err := errors.Join(bothErr, aloneErr); err != nil {
		return err
	}
	setup.judge("Server plus worker, peak resident", megabytes(both), "under 100 MB", both < 100e6)
	setup.note("Embedded, peak resident", megabytes(alone))
	return errors.Join(distributed.profileRefunds(ctx), embedded.profileRefunds(ctx))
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

// ofRound drives one round of refunds, and adds what it took.
func (c *lifecycleCosts) ofRound(ctx context.Context, r *rig) (load, error) {
	if err := c.add(-1); err != nil {
		return load{}, err
	}
	result, err := driveRefunds(ctx, r.Setup, &r.clients)
	c.done += result.done
	return result, errors.Join(err, c.add(1))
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

// The floor is the least that a lifecycle could ask of PostgreSQL: six transactions, each of one row and one event.
const floorSchema = `
	CREATE TABLE floor_rows (id TEXT PRIMARY KEY, step INTEGER NOT NULL, body BYTEA NOT NULL);
	CREATE TABLE floor_events (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, row_id TEXT NOT NULL, body BYTEA NOT NULL)`

var floorBody = []byte(strings.Repeat("x", 200))

func floorLifecycle(ctx context.Context, pool *pgxpool.Pool) error {
	id := rand.Text()
	for step := range 6 {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
			if step == 0 {
				_, err = tx.Exec(ctx, "INSERT INTO floor_rows VALUES ($1, 0, $2)", id, floorBody)
			} else {
				_, err = tx.Exec(ctx, "UPDATE floor_rows SET step = $2 WHERE id = $1", id, step)
			}
			if err == nil {
				_, err = tx.Exec(ctx, "INSERT INTO floor_events (row_id, body) VALUES ($1, $2)", id, floorBody)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// peerModule is the DBOS program's folder in the checkout.
const peerModule = "harness/bench/dbos"

// startPeer starts the same refund as a DBOS workflow, the fastest alternative that we know, with a database of its own
// on the rig's PostgreSQL server. The same clients drive it as drive Twokey.
func (r *rig) startPeer(ctx context.Context, shop *shop) (*clients, *throwaway.Process, error) {
	program := filepath.Join(r.Dir, "dbos")
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", peerModule, "-o", program).CombinedOutput(); err != nil {
		return nil, nil, fmt.Errorf("build %s: %w\n%s", peerModule, err, output)
	}
	address, err := throwaway.FreeAddress(ctx)
	if err := errors.Join(err, r.exec(ctx, "CREATE DATABASE dbos")); err != nil {
		return nil, nil, err
	}
	cmd := exec.CommandContext(ctx, program, "--listen", address)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+r.Postgres.URLOf("dbos"), "SHOP_URL="+shop.URL)
	process, err := throwaway.Start(ctx, cmd, throwaway.Printed("listening at"))
	return &clients{url: "http://" + address, shop: shop, keys: []string{rand.Text()}, tokens: []string{rand.Text(), rand.Text()}}, process, err
}
