package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

const (
	floodClients = 128
	// hangingActions is for each of two tools, and more than a worker has slots.
	hangingActions = 200
	fairnessPhase  = 5 * time.Second
)

// fairness measures what a quiet agent feels of its neighbours.
func fairness(ctx context.Context, setup Setup) error {
	return limitsPlan.onEach(ctx, setup, func(r *rig) error {
		alone, err := r.quietAgent(ctx, "alone")
		if err != nil {
			return err
		}
		for n := range 2 * hangingActions {
			if _, err := r.client(r.key(1)).Submit(ctx, novel([]string{"hang", "stare"}[n%2]), ""); err != nil {
				return err
			}
		}
		if _, err := r.quietAgent(ctx, "beside hanging tools"); err != nil {
			return err
		}
		r.note(fmt.Sprintf("requests that reached those tools, of %d", 2*hangingActions), fmt.Sprint(r.shop.hanging.Load()))

		flooding, stop := context.WithCancel(ctx)
		defer stop()
		flood, flooding := errgroup.WithContext(flooding)
		var accepted atomic.Int64
		for range floodClients {
			flood.Go(func() error { return r.flood(flooding, &accepted) })
		}
		var beside time.Duration
		err = await(flooding, "the flood is under way", 10*time.Millisecond, func() (bool, error) { return accepted.Load() >= floodClients, nil })
		began, before := time.Now(), accepted.Load()
		if err == nil {
			beside, err = r.quietAgent(ctx, fmt.Sprintf("beside those and %d flooding clients", floodClients))
		}
		stop()
		if err := errors.Join(err, flood.Wait()); err != nil {
			return err
		}
		r.note("the flood's accepted submissions a second", fmt.Sprintf("%.0f", float64(accepted.Load()-before)/time.Since(began).Seconds()))
		r.judgeRatio("the median beside the flood, times that alone", beside.Seconds()/alone.Seconds(), 1.5)
		return nil
	})
}

// quietAgent takes one refund after another for a phase, and returns the median time from approval to call.
func (r *rig) quietAgent(ctx context.Context, beside string) (time.Duration, error) {
	var samples []time.Duration
	for began := time.Now(); len(samples) == 0 || time.Since(began) < time.Duration(r.scaled(int(fairnessPhase))); {
		took, err := r.refund(ctx)
		if err != nil {
			return 0, err
		}
		samples = append(samples, took)
	}
	r.note(fmt.Sprintf("approval to call %s, median of %d", beside, len(samples)), millis(percentile(samples, 50)))
	r.note("the same, 99th percentile", millis(percentile(samples, 99)))
	return percentile(samples, 50), nil
}

// flood submits without waiting until ctx ends. Like the Go client by default, it obeys Retry-After.
func (r *rig) flood(ctx context.Context, accepted *atomic.Int64) error {
	flooder := r.client(r.key(2))
	flooder.RetryFor = 5 * time.Second
	for {
		switch _, err := flooder.Submit(ctx, novel("look"), ""); {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // The end of the flood cut this request short.
		case err == nil:
			accepted.Add(1)
		case !errors.Is(err, api.ProblemTooManyOpen) && !errors.Is(err, api.ProblemTooManyRequests):
			return err
		}
	}
}

// limits tries every limit at once, and then a database that hangs.
func limits(ctx context.Context, setup Setup) error {
	fmt.Fprintf(setup.Out, "Each program is capped at %d MiB of data.\n", memoryCap>>20)
	besieged, relayed := limitsPlan, limitsPlan
	besieged.env, relayed.relayed = loweredLimits(setup.scaled(siegeCrowd)), true
	if err := besieged.onEach(ctx, setup, func(r *rig) error { return r.everyLimit(ctx) }); err != nil {
		return err
	}
	return relayed.on(ctx, setup, true, func(r *rig) error { return r.hungDatabase(ctx) })
}

func (r *rig) hungDatabase(ctx context.Context) error {
	r.relay.Hang()
	for _, which := range []string{"first", "next"} {
		began := time.Now()
		if _, err := r.client(r.key(0)).Submit(ctx, novel("look"), ""); !errors.Is(err, api.ProblemUnavailable) {
			r.relay.Mend()
			return errors.Join(errors.New("a hung database gave no 503"), err)
		}
		r.judgeTime("hung database, the "+which+" 503", time.Since(began), 5*time.Second)
	}
	r.relay.Mend()
	patient, began := r.client(r.key(0)), time.Now()
	patient.RetryFor, patient.WaitRetryFor = time.Minute, time.Minute
	if _, err := patient.Do(ctx, novel("look"), client.Options{}); err != nil {
		return err
	}
	r.judgeTime("from its return until a new action has run", time.Since(began), 20*time.Second)
	return nil
}
