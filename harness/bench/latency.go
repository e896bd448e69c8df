package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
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
	return shopPlan.onEach(ctx, setup, func(r *rig) error {
		target := 3 * time.Millisecond
		if r.Postgres != nil {
			target = 8 * time.Millisecond
		}
		calls, err := sample(r.scaled(latencySamples), latencyGap, func() (time.Duration, error) { return r.refund(ctx) })
		if err != nil {
			return err
		}
		r.judgeTime("last approval to tool call, median", percentile(calls, 50), target)
		r.judgeTime("last approval to tool call, 99th percentile", percentile(calls, 99), 100*time.Millisecond)

		for _, over := range []struct {
			name string
			read func(ctx context.Context, order string) error
		}{{"REST", r.readOverREST}, {"MCP", r.readOverMCP}} {
			added, err := sample(r.scaled(latencySamples), latencyGap, func() (time.Duration, error) {
				order := rand.Text()
				direct, _, directErr := fetchPage(ctx, r.shop.URL+"/orders/"+order, nil, order)
				began := time.Now()
				err := over.read(ctx, order)
				return time.Since(began) - direct, errors.Join(directErr, err)
			})
			if err != nil {
				return err
			}
			r.judgeTime("added to an allowed read over "+over.name+", median", percentile(added, 50), target)
		}
		return nil
	})
}

func (r *rig) readOverREST(ctx context.Context, order string) error {
	_, err := r.propose(ctx, r.key(0), callOf("get_order", `{"order_id":%q}`, order), api.StatusSucceeded)
	return err
}

func (r *rig) readOverMCP(ctx context.Context, order string) error {
	answer, err := r.post(ctx, r.key(0), "/mcp",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_order","arguments":{"order_id":"`+order+`"}}}`)
	if err == nil && !bytes.Contains(answer, []byte("delivered")) {
		err = fmt.Errorf("the MCP call did not return the order: %s", answer)
	}
	return err
}

// sample takes a measurement so many times, each after a random pause of up to gap.
func sample(times int, gap time.Duration, measure func() (time.Duration, error)) (samples []time.Duration, err error) {
	samples = make([]time.Duration, times)
	for i := 0; i < len(samples) && err == nil; i++ {
		time.Sleep(mathrand.N(gap + 1))
		samples[i], err = measure()
	}
	return samples, err
}
