package chaos

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

// moment is a point in the shop's handling of a request.
type moment int

const (
	duringRead moment = iota
	beforeEffect
	afterEffect
	moments
)

// traps hold a request at a chosen moment, so that a fault can strike just then.
type traps struct {
	mu  sync.Mutex
	set []*trap
}

type trap struct {
	at moment
	// process is the one whose request to hold, or empty for any.
	process string
	// caught gets the name of the process that made the request.
	caught   chan string
	released chan struct{}
	release  func()
}

// trap holds the next such request until release is called, which it must be.
func (ts *traps) trap(at moment, process string) *trap {
	t := &trap{at: at, process: process, caught: make(chan string, 1), released: make(chan struct{})}
	t.release = sync.OnceFunc(func() {
		ts.take(func(other *trap) bool { return other == t })
		close(t.released)
	})
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.set = append(ts.set, t)
	return t
}

func (ts *traps) take(wanted func(*trap) bool) *trap {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	i := slices.IndexFunc(ts.set, wanted)
	if i < 0 {
		return nil
	}
	t := ts.set[i]
	ts.set = slices.Delete(ts.set, i, i+1)
	return t
}

func (ts *traps) spring(at moment, request *http.Request) {
	process := request.Header.Get("X-Process")
	if t := ts.take(func(t *trap) bool { return t.at == at && (t.process == "" || t.process == process) }); t != nil {
		t.caught <- process
		<-t.released
	}
}

// await returns the process that was caught, or nothing if none came in time.
func (t *trap) await(ctx context.Context, patience time.Duration) (process string) {
	select {
	case process = <-t.caught:
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return process
}

// pause waits, and reports false if ctx ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
