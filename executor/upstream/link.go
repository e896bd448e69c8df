package upstream

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twokey/twokey/policy/calls"
)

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
	s, err := dial(server, l.log)
	if err != nil {
		return server.explain(err)
	}
	if err = s.begin(ctx, func() { signal(l.stale) }); err == nil {
		err = l.refresh(ctx, s)
	}
	if err == nil {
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
