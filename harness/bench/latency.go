package bench

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/twokey/twokey/api"
)

const (
	latencySamples = 300
	// latencyGap bounds a random pause before each sample, which keeps samples from falling into step with a poll.
	latencyGap = 30 * time.Millisecond
)

// latencies measures one action at a time, on a deployment that has nothing else to do.
func latencies(ctx context.Context, setup Setup) error {
	for _, distributed := range []bool{true, false} {
		if err := withRefundDesk(ctx, setup, distributed, deskLatencies); err != nil {
			return err
		}
	}
	return nil
}

func deskLatencies(ctx context.Context, setup Setup, desk *refundDesk) error {
	name, callTarget, readTarget := "Embedded", 10*time.Millisecond, 10*time.Millisecond
	if desk.Postgres != nil {
		name, callTarget, readTarget = "Distributed", 25*time.Millisecond, 30*time.Millisecond
	}
	calls, err := sampleLatency(setup, func() (time.Duration, error) { return desk.refund(ctx) })
	if err != nil {
		return err
	}
	setup.judgeTime(name+", last approval to tool call, median", percentile(calls, 50), callTarget)
	setup.judgeTime(name+", last approval to tool call, 99th percentile", percentile(calls, 99), 100*time.Millisecond)

	added, err := sampleLatency(setup, func() (time.Duration, error) {
		started := time.Now()
		if _, err := desk.fetch(ctx, http.MethodGet, desk.shopServer.URL+"/orders/1042", ""); err != nil {
			return 0, err
		}
		direct := time.Since(started)
		_, err := desk.propose(ctx, `{"tool":"get_order","arguments":{"order_id":"1042"}}`, api.StatusSucceeded)
		return time.Since(started) - 2*direct, err
	})
	if err != nil {
		return err
	}
	setup.judgeTime(name+", added to an allowed read, median", percentile(added, 50), readTarget)
	return nil
}

func sampleLatency(setup Setup, measure func() (time.Duration, error)) (samples []time.Duration, err error) {
	samples = make([]time.Duration, setup.scaled(latencySamples))
	for i := 0; i < len(samples) && err == nil; i++ {
		time.Sleep(rand.N(latencyGap))
		samples[i], err = measure()
	}
	return samples, err
}
