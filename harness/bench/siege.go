package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
)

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
	page := http.Header{"Cookie": {session.Name + "=" + session.Value}, "Origin": {r.url}}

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
		group.Go(func() error { return sockets.repeat(siege, func() (bool, error) { return r.openSocket(siege, page) }) })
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
	used, err := usageOf(r.programs...)
	r.note("peak resident size, all programs together", megabytes(used.peakBytes))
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
func (r *rig) openSocket(ctx context.Context, page http.Header) (refused bool, err error) {
	conn, reply, err := new(websocket.Dialer).DialContext(ctx, "ws"+strings.TrimPrefix(r.url, "http")+"/live", page)
	if reply == nil {
		return false, err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusTooManyRequests {
		return true, nil
	}
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return false, err
}
