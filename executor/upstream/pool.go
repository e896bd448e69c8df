// Package upstream keeps connections to MCP servers, lists their tools and calls them.
// A call reaches its server at most once, and nothing that leaves this package holds a secret.
package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/policy/calls"
)

// Server is how to reach an upstream, with its secrets filled in. It has either a Command or Send.
type Server struct {
	Command, Env []string
	Dir          string
	// Unlogged drops its standard error.
	Unlogged bool
	// Send addresses a request to the server and sends it at most once. Its error
	// holds no secret, and is egress.ErrNotSent if the server did not read it.
	Send func(*http.Request) (*http.Response, error)
	// Redact takes the secrets out of what the server said. cut is true if that broke off.
	Redact func(text []byte, cut bool) []byte
}

// State is what is known of an upstream.
type State struct {
	// Catalogue is what it last listed. Listing is new each time, and zero before the first.
	Catalogue calls.Catalogue
	Listing   int64
	// Fault says why it is down. It is for operators: it may hold host paths, and the server's own words.
	Fault string
}

// Pool holds one connection to each upstream.
type Pool struct {
	// RefreshInterval is how often an upstream that is kept from now on is asked for its tools unprompted.
	RefreshInterval time.Duration

	resolve func(calls.Server) (Server, error)
	log     *slog.Logger
	running sync.WaitGroup

	mu    sync.Mutex
	links map[linkKey]*link
}

// linkKey tells apart two configurations of one upstream.
type linkKey struct{ name, config string }

// NewPool returns an empty pool. It calls resolve each time that it connects.
func NewPool(resolve func(calls.Server) (Server, error), log *slog.Logger) *Pool {
	return &Pool{RefreshInterval: 30 * time.Second, resolve: resolve, log: log, links: map[linkKey]*link{}}
}

// Keep starts the upstreams that are new, and stops all others once their calls have ended. It waits for neither.
func (p *Pool) Keep(wanted []calls.Upstream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, l := range p.links {
		if !slices.ContainsFunc(wanted, func(u calls.Upstream) bool { return key == linkKey{u.Name, u.Config} }) {
			l.stop()
			delete(p.links, key)
		}
	}
	for _, u := range wanted {
		key := linkKey{u.Name, u.Config}
		if p.links[key] != nil {
			continue
		}
		ctx, stop := context.WithCancel(context.Background())
		l := &link{
			name: u.Name, stop: stop, log: p.log.With("upstream", u.Name), refreshInterval: p.RefreshInterval,
			resolve: func() (Server, error) { return p.resolve(u.Server) },
			stale:   make(chan struct{}, 1), wanted: make(chan struct{}, 1), connected: make(chan struct{}),
		}
		p.links[key] = l
		p.running.Go(func() { l.run(ctx) })
	}
}

// Close stops every upstream, and returns once their processes have ended.
func (p *Pool) Close() {
	p.Keep(nil)
	p.running.Wait()
}

// State returns the zero State for an upstream that is not kept.
func (p *Pool) State(u calls.Upstream) State {
	l := p.link(u.Name, u.Config)
	if l == nil {
		return State{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// Call sends a call once, if the tool's schema is still the one that the call names.
// An error other than ErrNotSent and ErrChanged means that it may have arrived.
func (p *Pool) Call(ctx context.Context, call calls.MCP) (Answer, error) {
	l := p.link(call.Upstream, call.Config)
	if l == nil {
		return Answer{}, fmt.Errorf("%w: the policy no longer has this upstream", ErrNotSent)
	}
	return l.call(ctx, call)
}

func (p *Pool) link(name, config string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.links[linkKey{name, config}]
}
