package mcp

import (
	"context"
	"sync"
)

// callKey names a call as its client does. Two clients without sessions can share one, and
// then a cancellation ends the other's wait too, which is told that its action is pending.
type callKey struct{ agent, session, id string }

// openCalls lets a cancellation, which comes in a request of its own, reach the call that it names.
// A client that has timed out drops the answer, so that must not count as collected.
type openCalls struct {
	mu    sync.Mutex
	calls map[*context.CancelFunc]callKey
}

func (o *openCalls) open(ctx context.Context, key callKey) (_ context.Context, forget func()) {
	ctx, cancel := context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.calls == nil {
		o.calls = map[*context.CancelFunc]callKey{}
	}
	o.calls[&cancel] = key
	return ctx, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.calls, &cancel)
	}
}

func (o *openCalls) cancel(key callKey) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for cancel, open := range o.calls {
		if open == key {
			(*cancel)()
		}
	}
}
