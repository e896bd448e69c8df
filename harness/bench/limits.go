package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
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

// siegeCrowd is how many waiters and sockets there is room for.
const siegeCrowd = 1000

// loweredLimits has those that one small machine could not pass all at once. The others keep their defaults.
func loweredLimits(crowd int) []string {
	return []string{
		"TWOKEY_MAX_RATE=50", "TWOKEY_MAX_OPEN_ACTIONS=50",
		fmt.Sprint("TWOKEY_MAX_WAITERS=", 2*crowd), fmt.Sprint("TWOKEY_MAX_SOCKETS=", crowd),
	}
}

// assault is one agent that keeps running into one limit.
type assault struct {
	name    string
	clients int
	// pause is each client's rest between two requests.
	pause              time.Duration
	method, path, body string
	// refusal is in every reply that the limit gives.
	refusal string

	mu    sync.Mutex
	times []time.Duration
}

func assaults(pending string, crowd int) []*assault {
	const submit, await, post = "/v1/actions", "/v1/actions?wait=60", http.MethodPost
	call := func(tool, value string) string { return `{"tool": "` + tool + `", "arguments": {"n": ` + value + `}}` }
	text := func(length int) string { return `"` + strings.Repeat("x", length) + `"` }
	return []*assault{
		{name: "waiters", clients: crowd + 10, pause: time.Second, method: http.MethodGet, path: submit + "/" + pending + "?wait=60", refusal: string(api.ProblemTooManyWaiters)},
		{name: "body size", clients: 4, pause: time.Second, method: post, path: submit, body: call("look", text(1<<20)), refusal: string(api.ProblemTooLarge)},
		{name: "large bodies at once", clients: 32, pause: time.Second, method: post, path: await, body: call("hang", text(1e6)), refusal: string(api.ProblemTooManyBodies)},
		{name: "nesting", clients: 4, pause: time.Second, method: post, path: submit, body: call("look", strings.Repeat("[", 8000)), refusal: string(api.ProblemTooDeep)},
		{name: "request rate", clients: 16, pause: 100 * time.Millisecond, method: post, path: submit, body: "{}", refusal: string(api.ProblemTooManyRequests)},
		{name: "open actions", clients: 4, pause: 200 * time.Millisecond, method: post, path: submit, body: call("pay", "0"), refusal: string(api.ProblemTooManyOpen)},
		{name: "expression cost", clients: 1, pause: time.Second, method: post, path: await, body: call("ponder", "["+strings.Repeat("1,", 999)+"1]"), refusal: string(api.CodePolicyError)},
		{name: "tool output", clients: 4, pause: time.Second, method: post, path: await, body: call("gush", "0"), refusal: `"output_truncated":true`},
	}
}

func (r *rig) everyLimit(ctx context.Context) (err error) {
	crowd := r.scaled(siegeCrowd)
	keys := make([]string, len(assaults("", crowd)))
	for n := range keys {
		if keys[n], err = r.AddAgent(ctx, fmt.Sprint("agent-", n), "support"); err != nil {
			return err
		}
	}
	pending, err := r.client(keys[0]).Submit(ctx, novel("pay"), "")
	if err != nil {
		return err
	}
	session, err := r.signIn(ctx, "watcher@example.com", "--role", "reviewer")
	if err != nil {
		return err
	}

	all, sockets := assaults(pending.ID, crowd), &assault{name: "sockets", clients: crowd/20 + 1, pause: time.Second}
	siege, lift := context.WithTimeout(ctx, 3*time.Minute)
	defer lift()
	var group errgroup.Group
	for n, a := range all {
		for range a.clients {
			group.Go(func() error { return a.repeat(siege, func() (bool, error) { return r.send(siege, a, keys[n]) }) })
		}
	}
	for range sockets.clients {
		group.Go(func() error {
			return sockets.repeat(siege, func() (bool, error) { return r.openSocket(siege, session) })
		})
	}
	var quiet []time.Duration
	// It goes on for a while after the last limit is reached.
	for rounds := r.scaled(100); rounds > 0 && siege.Err() == nil && err == nil; time.Sleep(100 * time.Millisecond) {
		if !sockets.unrefused() && !slices.ContainsFunc(all, (*assault).unrefused) {
			rounds--
		}
		var took time.Duration
		took, err = r.refund(ctx)
		quiet = append(quiet, took)
	}
	lift()
	if err := errors.Join(err, group.Wait()); err != nil {
		return err
	}

	for _, a := range append(all, sockets) {
		if a.unrefused() {
			r.judge(a.name, "never refused", "a refusal", false)
			continue
		}
		r.note(fmt.Sprintf("%s, %d refusals, median and slowest", a.name, len(a.times)), millis(percentile(a.times, 50))+", "+millis(percentile(a.times, 100)))
	}
	r.note("approval to call meanwhile, median and slowest", millis(percentile(quiet, 50))+", "+millis(percentile(quiet, 100)))
	peak, err := sumOver(r, peakBytes)
	r.note("peak resident size, all programs together", megabytes(peak))
	return err
}

func (a *assault) unrefused() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.times) == 0
}

// repeat keeps trying until ctx ends, and notes how long each refusal took.
func (a *assault) repeat(ctx context.Context, try func() (refused bool, err error)) error {
	for {
		began := time.Now()
		refused, err := try()
		if refused {
			a.mu.Lock()
			a.times = append(a.times, time.Since(began))
			a.mu.Unlock()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(a.pause):
		}
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", a.name, err)
		}
	}
}

func (r *rig) send(ctx context.Context, a *assault, key string) (refused bool, err error) {
	got, err := exchange(ctx, a.method, r.url+a.path, http.Header{"Authorization": {"Bearer " + key}}, a.body)
	if got.status >= http.StatusInternalServerError {
		return false, fmt.Errorf("the server answered %s", got.body)
	}
	return strings.Contains(string(got.body), a.refusal), err
}

// openSocket keeps the socket that it gets until ctx ends.
func (r *rig) openSocket(ctx context.Context, session *http.Cookie) (refused bool, err error) {
	_, err = r.dial(ctx, session)
	if errors.Is(err, errNoRoom) {
		return true, nil
	}
	return false, err
}
