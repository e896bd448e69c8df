package models

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxReadKeys bounds a round of reads, and so the rows that are in memory together.
	maxReadKeys = 64
	// readTimeout keeps a round that is stuck behind a lock from holding up those that come after its callers have left.
	readTimeout = 30 * time.Second
)

// Loader reads values by key, with one query for all the callers that are waiting, and one round trip for all of a database's
// loaders. It keeps nothing: each caller is served by a query that began after its call, so a lone one goes at once.
type Loader[Value any] struct {
	db *DB
	// ask adds its queries to a batch, and returns a function that finds a key's value in their rows.
	ask func(b *Batch, keys []string) (find func(key string) Value)
}

// NewLoader returns a loader that makes its queries with the given function.
func NewLoader[Value any](db *DB, ask func(b *Batch, keys []string) (find func(key string) Value)) *Loader[Value] {
	return &Loader[Value]{db: db, ask: ask}
}

// Load returns the key's value. Other callers may share what that points to.
func (l *Loader[Value]) Load(ctx context.Context, key string) (value Value, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	joined := l.db.reads.join(l.db, l, key)
	select {
	case <-joined.done:
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if joined.err != nil && joined.size > 1 && !Unavailable(joined.err) {
		// One damaged row must not fail the others.
		joined = &readRound{keys: map[asker][]string{l: {key}}}
		joined.run(ctx, l.db)
	}
	if joined.err != nil {
		return value, joined.err
	}
	return joined.finders[l].(func(string) Value)(key), nil
}

// asker is a Loader of any type.
type asker interface {
	addTo(b *Batch, keys []string) (find any)
}

func (l *Loader[Value]) addTo(b *Batch, keys []string) any { return l.ask(b, keys) }

// readRound is one round trip. Its results are set once done is closed.
type readRound struct {
	keys map[asker][]string
	size int

	done    chan struct{}
	finders map[asker]any
	err     error
}

func (r *readRound) run(ctx context.Context, db *DB) {
	var b Batch
	b.UseIndexes()
	r.finders = map[asker]any{}
	for loader, keys := range r.keys {
		r.finders[loader] = loader.addTo(&b, keys)
	}
	r.err = Send(db.Read(ctx), &b)
}

// readLine is the rounds that wait. One is under way at a time.
type readLine struct {
	mu      sync.Mutex
	waiting []*readRound
	busy    bool
}

func (line *readLine) join(db *DB, loader asker, key string) *readRound {
	line.mu.Lock()
	defer line.mu.Unlock()
	if len(line.waiting) == 0 || line.waiting[len(line.waiting)-1].size == maxReadKeys {
		line.waiting = append(line.waiting, &readRound{keys: map[asker][]string{}, done: make(chan struct{})})
	}
	last := line.waiting[len(line.waiting)-1]
	if !slices.Contains(last.keys[loader], key) {
		last.keys[loader] = append(last.keys[loader], key)
		last.size++
	}
	if !line.busy {
		line.busy = true
		go line.drain(db)
	}
	return last
}

func (line *readLine) drain(db *DB) {
	for next := line.next(); next != nil; next = line.next() {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		next.run(ctx, db)
		cancel()
		close(next.done)
	}
}

func (line *readLine) next() (first *readRound) {
	line.mu.Lock()
	defer line.mu.Unlock()
	line.busy = len(line.waiting) > 0
	if line.busy {
		first = line.waiting[0]
		line.waiting = slices.Delete(line.waiting, 0, 1)
	}
	return first
}

// RowLoader returns a loader of the rows that a query finds for a list of keys. A key with no row gives nil.
func RowLoader[Row any](db *DB, from string, keyOf func(*Row) string) *Loader[*Row] {
	return NewLoader(db, func(b *Batch, keys []string) func(string) *Row {
		var rows []Row
		Load(b, &rows, from, keys)
		return func(key string) *Row {
			for i := range rows {
				if keyOf(&rows[i]) == key {
					return new(rows[i])
				}
			}
			return nil
		}
	})
}
