package handlers

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/approvals"
)

const (
	// minRoundInterval merges a burst of changes into one round.
	minRoundInterval = 25 * time.Millisecond
	// maxQuiet is how long the hub trusts that nothing has happened.
	maxQuiet = 30 * time.Second
)

// hub reads the database for all of a server's sockets, a round at a time, for as long as there are any.
// It only ever signals them, so one that has stalled holds up no other.
type hub struct {
	mu    sync.Mutex
	feeds map[*feed]bool
	stop  context.CancelFunc
	// asked signals that a feed waits for a round.
	asked chan struct{}
	// begun counts the rounds.
	begun int
}

// join has a feed told of every round that begins from now on.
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

// ask returns the number of a round that will begin soon, and so knows all that a page can.
func (h *hub) ask() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	signal(h.asked)
	return h.begun + 1
}

// begin returns no feeds to a run that has been stopped, as they would be those of the next.
func (h *hub) begin(ctx context.Context) (number int, feeds []*feed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() != nil {
		return 0, nil
	}
	h.begun++
	return h.begun, slices.Collect(maps.Keys(h.feeds))
}

func (h *hub) run(ctx context.Context, s *Server, asked <-chan struct{}) {
	changed, stop := s.Actions.Watch()
	defer stop()
	// Wake-ups can be lost, and sessions and workers lapse without one.
	recheck := time.NewTicker(approvals.Recheck)
	defer recheck.Stop()

	for last := new(round); ; {
		select {
		case <-changed:
		case <-asked:
		case <-recheck.C:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		number, feeds := h.begin(ctx)
		last = s.readRound(ctx, last, feeds)
		last.number = number
		for _, f := range feeds {
			f.offer(last)
		}
		// Resting as long as the round took leaves time for the work that the pages watch.
		took := time.Since(began)
		time.Sleep(max(minRoundInterval-took, took))
	}
}

// signal never blocks: one that is unread stands for any number.
func signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
