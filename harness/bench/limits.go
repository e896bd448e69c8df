package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
)

// limits measures what a quiet agent feels of its neighbours, and then tries every limit at once.
func limits(ctx context.Context, setup Setup) error {
	for _, deployment := range []string{"distributed", "embedded"} {
		fmt.Fprintf(setup.Out, "-- %s, each program capped at %d MiB of data\n", deployment, limitsMemoryCap>>20)
		distributed := deployment == "distributed"
		trials := []trial{
			{distributed: distributed, run: (*limitsRig).fairness},
			{distributed: distributed, run: (*limitsRig).everyLimit, settings: loweredLimits(setup.scaled(siegeCrowd))},
		}
		if distributed {
			trials = append(trials, trial{distributed: true, relayed: true, run: (*limitsRig).hungDatabase})
		}
		for _, t := range trials {
			if err := withLimitsRig(ctx, setup, t); err != nil {
				return fmt.Errorf("%s: %w", deployment, err)
			}
		}
	}
	return nil
}

const (
	floodClients = 128
	// hangingActions is for each of two tools, and more than a worker has slots.
	hangingActions = 200
)

func (r *limitsRig) fairness(ctx context.Context, setup Setup) error {
	measure := func(beside string) error {
		samples := make([]time.Duration, setup.scaled(100))
		for n := range samples {
			var err error
			if samples[n], err = r.approvalToCall(ctx); err != nil {
				return err
			}
		}
		setup.note("approval to call "+beside+", median", millis(percentile(samples, 50)))
		setup.note("approval to call "+beside+", 99th percentile", millis(percentile(samples, 99)))
		return nil
	}
	key, err := r.AddAgent(ctx, "loud", "any")
	if err != nil {
		return err
	}
	loud := r.client(key)
	if err := measure("alone"); err != nil {
		return err
	}

	for n := range 2 * hangingActions {
		if _, err := loud.Submit(ctx, r.call([]string{"hang", "stare"}[n%2]), ""); err != nil {
			return err
		}
	}
	if err := measure("beside a hanging call and read"); err != nil {
		return err
	}
	setup.note(fmt.Sprintf("requests that reached those tools, of %d", 2*hangingActions), fmt.Sprint(r.hanging.Load()))

	if key, err = r.AddAgent(ctx, "flooder", "any"); err != nil {
		return err
	}
	flooder, began, before := r.client(key), time.Now(), r.serial.Load()
	flooding, stop := context.WithCancel(ctx)
	var flood errgroup.Group
	for range floodClients {
		flood.Go(func() error {
			for {
				if _, err := flooder.Submit(flooding, r.call("look"), ""); flooding.Err() != nil {
					return nil //nolint:nilerr // The end of the flood cut this request short.
				} else if err != nil && !errors.Is(err, api.ProblemTooManyOpen) && !errors.Is(err, api.ProblemTooManyRequests) {
					return err
				}
			}
		})
	}
	err = measure(fmt.Sprintf("beside those and %d flooding clients", floodClients))
	stop()
	setup.note("the flood's submissions a second", fmt.Sprintf("%.0f", float64(r.serial.Load()-before)/time.Since(began).Seconds()))
	return errors.Join(err, flood.Wait())
}

func (r *limitsRig) hungDatabase(ctx context.Context, setup Setup) error {
	r.database.Hang()
	retryFor := r.quiet.RetryFor
	r.quiet.RetryFor = 0
	for _, which := range []string{"first", "next"} {
		began := time.Now()
		if _, err := r.quiet.Submit(ctx, r.call("look"), ""); !errors.Is(err, api.ProblemUnavailable) {
			r.database.Mend()
			return errors.Join(errors.New("a hung database gave no 503"), err)
		}
		setup.judgeTime("hung database, the "+which+" 503", time.Since(began), 5*time.Second)
	}
	r.database.Mend()
	r.quiet.RetryFor = 4 * retryFor
	began := time.Now()
	if _, err := r.approvalToCall(ctx); err != nil {
		return err
	}
	setup.judgeTime("from its return to a new action's call", time.Since(began), 20*time.Second)
	return nil
}
