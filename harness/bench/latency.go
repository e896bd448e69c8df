package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"syscall"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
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

// localCalls measures what Twokey adds to an allowed call of a tool that the agent runs itself, before the call and after it.
func localCalls(ctx context.Context, setup Setup) error {
	return sizesPlan.onEach(ctx, setup, func(r *rig) error {
		agent := r.client(r.key(0))
		r.Env = append(r.Env, "TWOKEY_URL="+r.url, "TWOKEY_KEY="+r.key(0))
		var action *api.Action
		var callID string
		hook := func(event, program string, args ...string) func() error {
			return func() error {
				command := r.Command(ctx, program, args...)
				command.Stdin = strings.NewReader(fmt.Sprintf(`{"hook_event_name": %q, "session_id": %[2]q, "tool_use_id": %[2]q,
					"tool_name": "local", "tool_input": {"n": %[2]q}, "tool_response": {"ok": true}}`, event, program+callID))
				if output, err := command.CombinedOutput(); err != nil {
					return fmt.Errorf("%w: %s", err, output)
				}
				return nil
			}
		}
		return r.timeSteps("an allowed call", r.scaled(latencySamples), func() {
			callID = rand.Text()
			time.Sleep(mathrand.N(latencyGap))
		}, []step{
			{"proposing and starting it", func() (err error) {
				action, err = agent.Begin(ctx, novel("local"), client.Options{})
				return err
			}},
			{"reporting its result", func() error {
				_, err := agent.Report(ctx, action.ID, api.Result{Outcome: api.StatusSucceeded})
				return err
			}},
			{"twokey-hook before it", hook("PreToolUse", "twokey-hook", "claude-code")},
			{"twokey-hook after it", hook("PostToolUse", "twokey-hook", "claude-code")},
			{"twokey hook before it", hook("PreToolUse", "twokey", "hook", "claude-code")},
			{"twokey hook after it", hook("PostToolUse", "twokey", "hook", "claude-code")},
		})
	})
}

// step is one thing to time.
type step struct {
	name string
	do   func() error
}

// timeSteps goes through the steps in order, since a step may need what the one before it left, and notes the median of each.
func (r *rig) timeSteps(label string, rounds int, beforeRound func(), steps []step) error {
	samples := make([][]time.Duration, len(steps))
	for range rounds {
		beforeRound()
		for i, step := range steps {
			began := time.Now()
			if err := step.do(); err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
			samples[i] = append(samples[i], time.Since(began))
		}
	}
	for i, step := range steps {
		r.note(fmt.Sprintf("%s, %s, median", label, step.name), millis(percentile(samples[i], 50)))
	}
	return nil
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

const manyPending = 10_000

// interfaces times, on small and large inputs, the ways in and out that no other benchmark takes. It has no targets.
func interfaces(ctx context.Context, setup Setup) error {
	return sizesPlan.onEach(ctx, setup, func(r *rig) error {
		return inTurn(
			func() error { return r.timeCalls(ctx, "1 KB", 1000, r.scaled(30)) },
			func() error { return r.timeCalls(ctx, "1 MB", megabyte, r.scaled(5)) },
			func() error { return r.timePublishing(ctx, r.scaled(manyPending/100)) },
			func() error { return r.timePublishing(ctx, r.scaled(manyPending)) },
		)
	})
}

// prose returns so many bytes of text, in lines that all differ.
func prose(size int) string {
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "The parcel %s was left with a neighbour, who has signed for it.\n", rand.Text())
	}
	return text.String()[:size]
}

func (r *rig) timeCalls(ctx context.Context, label string, size, rounds int) error {
	session, err := r.signIn(ctx, strings.ToLower(rand.Text())+"@example.com", "--role", "reviewer", "--group", "support")
	if err != nil {
		return err
	}
	var action *api.Action
	var arguments []byte
	propose := func(submission api.Submission, want api.Status) (err error) {
		action, err = r.propose(ctx, r.key(0), submission, want)
		return err
	}
	run := func(submission api.Submission, leastOutput int) error {
		err := propose(submission, api.StatusSucceeded)
		if err == nil && len(action.Output) < leastOutput {
			err = fmt.Errorf("%s gave only %d bytes", action.Tool, len(action.Output))
		}
		return err
	}
	raw := func(format string, input []byte) error {
		return run(api.Submission{ToolCall: fmt.Appendf(nil, format, rand.Text(), input)}, 0)
	}
	newArguments := func() { arguments = canon.Marshal(map[string]string{"path": "notes.txt", "content": prose(size)}) }
	return r.timeSteps(label, rounds, newArguments, []step{
		{"a plain call, to compare with", func() error { return run(callOf("look", "%s", arguments), 0) }},
		{"a raw OpenAI call", func() error {
			return raw(`{"id":%q,"type":"function","function":{"name":"look","arguments":%s}}`, canon.Marshal(string(arguments)))
		}},
		{"a raw Anthropic call", func() error { return raw(`{"id":%q,"type":"tool_use","name":"look","input":%s}`, arguments) }},
		{"an upstream's tool, in and out", func() error { return run(callOf("shop_echo", "%s", arguments), size) }},
		{"write_file", func() error { return run(callOf("write_file", "%s", arguments), 0) }},
		{"read_file", func() error { return run(callOf("read_file", `{"path": "notes.txt"}`), size) }},
		{"a target, from submission to review", func() error {
			return propose(callOf("close_ledger", `{"bytes": "%d", "n": %q}`, size, rand.Text()), api.StatusPending)
		}},
		{"a target, its card", func() error {
			_, _, err := fetchPage(ctx, r.url+"/actions/"+action.ID, session, "desk-1042")
			return err
		}},
		{"a target, from the first vote to the result", func() error { _, err := r.approve(ctx, action); return err }},
	})
}

// timePublishing publishes a policy that denies all that is pending, which shows from outside when the last has been judged again.
func (r *rig) timePublishing(ctx context.Context, pending int) error {
	err := inParallel(ctx, pending, 2*lifecycleClients, func(ctx context.Context, n int) error {
		_, err := r.propose(ctx, r.key(n), novel("pay"), api.StatusPending)
		return err
	})
	if err := errors.Join(err, r.awaitRest(ctx)); err != nil {
		return err
	}
	began := time.Now()
	if err := r.publish(ctx, r.policy+"  - {name: freeze, tools: [pay], decision: deny}\n"); err != nil {
		return err
	}
	r.note(fmt.Sprintf("publishing with %d pending, until it is in force", pending), millis(time.Since(began)))
	if _, err := r.propose(ctx, r.key(0), novel("look"), api.StatusSucceeded); err != nil {
		return err
	}
	r.note("the same, until a new read has run", millis(time.Since(began)))
	err = await(ctx, "nothing is pending", 50*time.Millisecond, func() (bool, error) {
		page, err := r.client(r.tokens[0]).List(ctx, client.ListOptions{Status: api.StatusPending, Limit: 1})
		return err == nil && len(page.Items) == 0, err
	})
	if err != nil {
		return err
	}
	r.note("the same, until it has denied them all", millis(time.Since(began)))
	return r.publish(ctx, r.policy)
}

func (r *rig) publish(ctx context.Context, policy string) error {
	if err := r.writePolicy(policy); err != nil {
		return err
	}
	server := r.programs[0]
	seen := len(server.Output())
	server.Signal(syscall.SIGHUP)
	return await(ctx, "the server has published", 2*time.Millisecond, func() (bool, error) {
		return strings.Contains(server.Output()[seen:], "the policy is in force"), nil
	})
}
