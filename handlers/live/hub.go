package live

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// minPollInterval merges a burst of changes into one poll.
const minPollInterval = 25 * time.Millisecond

// hub reads the database for all of a server's sockets, a poll at a time, for as long as there are any.
// It only ever signals them, so one that has stalled holds up no other.
type hub struct {
	mu    sync.Mutex
	feeds map[*feed]bool
	stop  context.CancelFunc
	// asked signals that a feed waits for a poll.
	asked chan struct{}
}

// join has a feed told of every poll that begins from now on.
func (h *hub) join(f *feed) (leave func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.feeds) == 0 {
		var ctx context.Context
		ctx, h.stop = context.WithCancel(context.Background())
		asked := make(chan struct{}, 1)
		h.feeds, h.asked = map[*feed]bool{}, asked
		f.sockets.Go(func() { h.run(ctx, f.Server, asked) })
	}
	h.feeds[f] = true
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.feeds, f); len(h.feeds) == 0 {
			h.stop()
		}
	}
}

// ask has a poll begin soon.
func (h *hub) ask() {
	h.mu.Lock()
	defer h.mu.Unlock()
	signal(h.asked)
}

// joined returns no feeds to a run that has been stopped, as they would be those of the next.
func (h *hub) joined(ctx context.Context) []*feed {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() != nil {
		return nil
	}
	return slices.Collect(maps.Keys(h.feeds))
}

func (h *hub) run(ctx context.Context, s *Server, asked <-chan struct{}) {
	changed, stop := s.Store.Watch()
	defer stop()
	defer s.Store.Queue.ShareReaders(nil)
	// Wake-ups can be lost, and sessions and workers lapse without one.
	recheck := time.NewTicker(store.Recheck)
	defer recheck.Stop()

	for last := new(poll); ; {
		select {
		case <-changed:
		case <-asked:
		case <-recheck.C:
		case <-ctx.Done():
			return
		}
		began, feeds := time.Now(), h.joined(ctx)
		last = s.readPoll(ctx, last, feeds)
		for _, f := range feeds {
			f.offer(last)
		}
		// Resting as long as the poll took leaves time for the work that the pages watch.
		took := time.Since(began)
		time.Sleep(max(minPollInterval-took, took))
	}
}

// signal never blocks: one that is unread stands for any number.
func signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// maxQuiet is how long the hub trusts that nothing has happened.
const maxQuiet = 30 * time.Second

// poll is one look at the database, for every socket.
type poll struct {
	// err ends every socket. Their pages connect again.
	err error
	// callers holds the sessions that were valid, by their secrets.
	callers  map[string]auth.Caller
	noWorker bool
	pauses   []models.Pause
	changes  inbox.Changes
	readers  readers
	// renderCache is the last poll's if nothing has happened to the queues since.
	*renderCache
}

func (s *Server) readPoll(ctx context.Context, last *poll, feeds []*feed) *poll {
	r, sessions := &poll{}, make([]string, len(feeds))
	for i, f := range feeds {
		sessions[i] = f.session
	}
	if r.changes, r.err = s.Inbox.ChangesSince(ctx, last.changes); r.err != nil {
		return &poll{err: r.err}
	}
	if r.callers, r.err = s.Directory.Sessions(ctx, sessions); r.err != nil {
		return r
	}
	if r.readers, r.err = s.findReaders(ctx, r, last, feeds); r.err != nil {
		return r
	}
	if r.noWorker, r.err = s.NoWorker(ctx); r.err != nil {
		return r
	}
	if r.pauses = last.pauses; last.renderCache == nil || r.changes.TouchDeployment() {
		if r.pauses, r.err = s.Admin.Pauses(ctx, auth.Operator()); r.err != nil {
			return r
		}
	}
	if r.renderCache = last.renderCache; r.renderCache == nil || r.changes.TouchQueues() || time.Since(r.readAt) > maxQuiet {
		snapshot, err := s.Inbox.Snapshot(ctx)
		if err != nil {
			return &poll{err: err}
		}
		r.renderCache = &renderCache{ctx: ctx, snapshot: snapshot, readAt: time.Now()}
	}
	return r
}
