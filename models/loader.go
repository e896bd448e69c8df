package models

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxLoadKeys bounds a query, and the rows that are in memory together.
	maxLoadKeys = 64
	// loadTimeout keeps a query that is stuck behind a lock from holding up those that come after its callers have left.
	loadTimeout = 30 * time.Second
)

// Loader reads values by key, with one query for all the callers that are waiting. It keeps nothing:
// each caller is served by a query that began after its call, so a lone one goes at once.
type Loader[Value any] struct {
	load func(ctx context.Context, keys []string) (map[string]Value, error)

	mu      sync.Mutex
	waiting []*load[Value]
	busy    bool
}

// load is one query. Its results are set once done is closed.
type load[Value any] struct {
	keys   []string
	done   chan struct{}
	values map[string]Value
	err    error
}

// NewLoader returns a loader that makes its queries with the given function.
func NewLoader[Value any](load func(ctx context.Context, keys []string) (map[string]Value, error)) *Loader[Value] {
	return &Loader[Value]{load: load}
}

// Load returns the key's value, and whether it has one. Other callers may share what the value points to.
func (l *Loader[Value]) Load(ctx context.Context, key string) (value Value, found bool, err error) {
	if err := ctx.Err(); err != nil {
		return value, false, err
	}
	joined := l.join(key)
	select {
	case <-joined.done:
	case <-ctx.Done():
		return value, false, ctx.Err()
	}
	values, err := joined.values, joined.err
	if err != nil && len(joined.keys) > 1 && !Unavailable(err) {
		values, err = l.load(ctx, []string{key}) // One damaged row must not fail the others.
	}
	value, found = values[key]
	return value, found, err
}

func (l *Loader[Value]) join(key string) *load[Value] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 || len(l.waiting[len(l.waiting)-1].keys) == maxLoadKeys {
		l.waiting = append(l.waiting, &load[Value]{done: make(chan struct{})})
	}
	last := l.waiting[len(l.waiting)-1]
	if !slices.Contains(last.keys, key) {
		last.keys = append(last.keys, key)
	}
	if !l.busy {
		l.busy = true
		go l.drain()
	}
	return last
}

func (l *Loader[Value]) drain() {
	for next := l.next(); next != nil; next = l.next() {
		ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
		next.values, next.err = l.load(ctx, next.keys)
		cancel()
		close(next.done)
	}
}

func (l *Loader[Value]) next() (first *load[Value]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.busy = len(l.waiting) > 0
	if l.busy {
		first = l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	return first
}
