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
	"sync/atomic"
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

const (
	// The pause before a restart doubles from shortestPause, and goes back to it once a connection has lasted.
	shortestPause, longestPause = 250 * time.Millisecond, 30 * time.Second
	refreshTimeout              = 30 * time.Second
)

// listings numbers every listing in the order in which they were asked for.
var listings atomic.Int64

// link keeps one upstream connected, and its catalogue fresh.
type link struct {
	name            string
	resolve         func() (Server, error)
	log             *slog.Logger
	stop            context.CancelFunc
	refreshInterval time.Duration
	// stale asks for a new listing, and wanted cuts short the pause before a restart.
	stale, wanted chan struct{}

	mu       sync.Mutex
	state    State
	obstacle obstacle
	// session is nil while there is none, and connected is closed when the next one begins.
	session   *session
	connected chan struct{}
}

func (l *link) run(ctx context.Context) {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		fault := l.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > longestPause {
			pause = shortestPause
		}
		l.mu.Lock()
		if l.state.Fault != fault {
			l.log.Warn("an upstream is down, and will be tried again", "cause", fault)
		}
		l.state.Fault = fault
		l.mu.Unlock()
		select {
		case <-time.After(pause):
		case <-l.wanted:
		case <-ctx.Done():
			return
		}
	}
}

// serve sees one connection through, and says why it ended.
func (l *link) serve(ctx context.Context) (fault string) {
	server, err := l.resolve()
	if err != nil {
		return err.Error()
	}
	if server.Send != nil {
		server.Send = l.notingObstacles(server.Send)
	}
	s, err := connect(ctx, server, l.log, func() { signal(l.stale) })
	if err != nil {
		return server.explain(err)
	}
	if err = l.refresh(ctx, s); err == nil {
		l.offer(s)
		err = l.watch(ctx, s)
		l.offer(nil)
		s.calls.Wait()
	}
	return server.explain(s.end(err))
}

func (l *link) watch(ctx context.Context, s *session) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.ended:
			return s.endedBy
		case <-l.stale:
		case <-time.After(l.refreshInterval):
		}
		// A server that does one thing at a time cannot list while it works, and must not be stopped for that.
		if err := l.refresh(ctx, s); err != nil && s.working.Load() == 0 {
			return err
		}
		select {
		case <-time.After(shortestPause): // However often it says that its tools have changed.
		case <-s.ended:
		}
	}
}

func (l *link) refresh(ctx context.Context, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	_, err := l.list(ctx, s)
	return err
}

func (l *link) list(ctx context.Context, s *session) (calls.Catalogue, error) {
	number := listings.Add(1)
	catalogue, err := s.list(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && number > l.state.Listing {
		l.state.Catalogue, l.state.Listing = catalogue, number
	}
	return catalogue, err
}

// offer lets calls have a session, or with nil takes it from them.
func (l *link) offer(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session = s; s != nil {
		l.log.Info("connected to an upstream", "tools", len(l.state.Catalogue))
		l.state.Fault = ""
		close(l.connected)
		l.connected = make(chan struct{})
	}
}

// borrow waits for a session other than one that has failed. It stays open until its calls are done.
func (l *link) borrow(ctx context.Context, failed *session) *session {
	for {
		l.mu.Lock()
		s, next := l.session, l.connected
		if s != nil && s != failed {
			s.calls.Add(1)
			l.mu.Unlock()
			return s
		}
		l.mu.Unlock()
		signal(l.wanted)
		select {
		case <-next:
		case <-ctx.Done():
			return nil
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
