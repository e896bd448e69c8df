package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twokey/twokey/internal/throwaway"
)

// fault is one kind of harm to a process or a service.
type fault struct {
	name string
	// least is its shortest outage.
	least time.Duration
	// aim picks the victim. The caller holds the lock from before the harm until it is healed.
	aim func(*rand.Rand) blow
}

type blow struct {
	lock sync.Locker
	// process is the worker whose request to the shop to wait for, or empty for any.
	process string
	// inTransaction is true if the harm finds its own moment, and waits for no request to the shop.
	inTransaction bool
	harm          func(context.Context) (healing, error)
}

type healing func(context.Context) error

func (r *rig) faults() []fault {
	shopDown := fault{name: "shop down", least: time.Second, aim: func(*rand.Rand) blow {
		front := r.shop.front
		return blow{lock: front, harm: func(context.Context) (healing, error) { return front.reopen, front.shut() }}
	}}
	if r.stage.Postgres == nil {
		return append(slices.Concat(processFaults("server", r.servers), r.transactionFaults()), shopDown)
	}
	service := func(name string, lock sync.Locker, service *throwaway.Service, stop func() error) fault {
		return fault{name: name, aim: func(*rand.Rand) blow {
			return blow{lock: lock, harm: func(context.Context) (healing, error) {
				return func(ctx context.Context) error { return insist(ctx, service.Resume) }, stop()
			}}
		}}
	}
	wipe := blow{lock: &r.redis, harm: func(ctx context.Context) (healing, error) {
		return func(context.Context) error { return nil }, r.wipeRedis(ctx)
	}}
	return append(slices.Concat(processFaults("worker", r.workers), processFaults("server", r.servers), r.transactionFaults()),
		shopDown,
		fault{name: "Redis wiped", aim: func(*rand.Rand) blow { return wipe }},
		service("Redis down", &r.redis, r.stage.Redis, r.stage.Redis.Halt),
		service("PostgreSQL restarted", &r.postgres, r.stage.Postgres, r.stage.Postgres.Halt),
		service("PostgreSQL crashed", &r.postgres, r.stage.Postgres, r.stage.Postgres.Crash),
	)
}

func processFaults(role string, members []*member) []fault {
	aim := func(harm func(*member) (healing, error)) func(*rand.Rand) blow {
		return func(dice *rand.Rand) blow {
			m := members[dice.IntN(len(members))]
			return blow{lock: m, process: m.caller(), harm: func(context.Context) (healing, error) { return harm(m) }}
		}
	}
	kill := aim(func(m *member) (healing, error) { return m.restart, m.kill() })
	freeze := aim(func(m *member) (healing, error) {
		thaw := m.freeze()
		return func(context.Context) error { thaw(); return nil }, nil
	})
	return []fault{
		{name: role + " killed", aim: kill},
		{name: role + " frozen", aim: freeze},
		{name: role + " frozen past a lease", least: lease, aim: freeze},
	}
}

// prepare draws a fault's details, and waits until its victim is free. inflict carries it out, and returns once it is healed.
func (r *rig) prepare(f fault, dice *rand.Rand) (inflict func(context.Context) error) {
	b, at := f.aim(dice), moment(dice.IntN(int(moments)))
	outage := f.least + time.Duration(dice.Int64N(int64(3*time.Second)))
	// Half of the faults let the request go, and so fall among the transactions that follow it.
	lag := time.Duration(dice.IntN(2)) * time.Duration(dice.Int64N(int64(20*time.Millisecond)))
	b.lock.Lock()
	return func(ctx context.Context) error {
		defer b.lock.Unlock()
		trap := r.shop.trap(at, b.process)
		defer trap.release()
		caught := !b.inTransaction && trap.await(ctx, 2*time.Second) != ""
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if lag > 0 || b.inTransaction {
			trap.release()
			pause(ctx, lag)
		}
		harmed := time.Now()
		heal, err := b.harm(ctx)
		trap.release()
		if err != nil {
			return err
		}
		pause(ctx, outage)
		err = heal(ctx)
		done := strike{fault: f.name, midRequest: caught && lag == 0, outage: span{harmed, time.Now()}}
		r.note(func(record *record) { record.faults = append(record.faults, done) })
		return err
	}
}

func (r *rig) wipeRedis(ctx context.Context) error {
	options, err := redis.ParseURL(r.stage.Redis.URL)
	if err != nil {
		return err
	}
	client := redis.NewClient(options)
	return errors.Join(client.FlushAll(ctx).Err(), client.Close())
}
