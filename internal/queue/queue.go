// Package queue delivers jobs to workers and wake-ups to whoever is waiting.
//
// Neither carries anything that users wrote, and delivery is best effort. The
// database says what work is due, so a lost, late or repeated message is harmless.
package queue

import (
	"context"
	"sync"

	"github.com/twokey/twokey/api"
)

// Job asks a worker to look at an action. All but the id is a hint, with
// which the worker gives the job its turn without reading the database.
type Job struct {
	ActionID string     `json:"id"`
	Status   api.Status `json:"status"`
	// Agent and Tool are hashes of the names.
	Agent uint32 `json:"agent"`
	Tool  uint32 `json:"tool"`
}

// Change says that an action has changed. Its status is a hint, which spares those who wait for another a look at the database.
// The zero Change is one of the deployment's, such as a pause.
type Change struct {
	ActionID string     `json:"id"`
	Status   api.Status `json:"status"`
}

// Queue is in-process or Redis delivery.
type Queue interface {
	// Enqueue gives each job to some worker. It never blocks.
	Enqueue(jobs ...Job)
	// Announce wakes those who watch the actions, in every process. It never blocks.
	Announce(changes ...Change)
	// Watch returns a channel that signals after the action changes, or after any does if the id is empty.
	// Signals that arrive while one is unread merge into it, so a slow watcher holds up no one.
	// Unless wanted is nil, it signals only changes that leave the action in a status which wanted accepts.
	Watch(actionID string, wanted func(api.Status) bool) (changed <-chan struct{}, stop func())
	// ShareReaders tells the other processes who has a card open on this one, and returns what each of them last told. It never
	// blocks. Call it every few seconds while there are readers, since those of a silent process are forgotten. No one may change the maps.
	ShareReaders(own Readers) []Readers
	// Consume hands each job to take until ctx ends, and never after it has returned. A take that blocks holds up the queue.
	Consume(ctx context.Context, take func(Job)) error
	// Ping reports whether delivery works.
	Ping(ctx context.Context) error
	// Close sends what is still waiting, if it can. Call it once, after Consume has returned.
	Close() error
}

// backlog is how many messages may wait in memory. The sweeper makes up for any beyond it.
const backlog = 10_000

func offer[T any](channel chan<- T, message T) {
	select {
	case channel <- message:
	default:
	}
}

// hub fans wake-ups out to the watchers in this process.
type hub struct {
	mu sync.Mutex
	// watchers is keyed by action. It holds what each watcher waits for.
	watchers map[string]map[chan struct{}]func(api.Status) bool
}

func (h *hub) Watch(actionID string, wanted func(api.Status) bool) (<-chan struct{}, func()) {
	changed := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watchers == nil {
		h.watchers = map[string]map[chan struct{}]func(api.Status) bool{}
	}
	if h.watchers[actionID] == nil {
		h.watchers[actionID] = map[chan struct{}]func(api.Status) bool{}
	}
	h.watchers[actionID][changed] = wanted
	return changed, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.watchers[actionID], changed)
		if len(h.watchers[actionID]) == 0 {
			delete(h.watchers, actionID)
		}
	}
}

func (h *hub) wake(changes []Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, change := range changes {
		for _, topic := range []string{change.ActionID, ""} {
			for changed, wanted := range h.watchers[topic] {
				if wanted == nil || wanted(change.Status) {
					offer(changed, struct{}{})
				}
			}
		}
	}
}

// local delivers within one process.
type local struct {
	hub
	jobs chan Job
}

// NewLocal returns the queue of the embedded deployment.
func NewLocal() Queue { return &local{jobs: make(chan Job, backlog)} }

func (q *local) Enqueue(jobs ...Job) {
	for _, job := range jobs {
		offer(q.jobs, job)
	}
}

func (q *local) Announce(changes ...Change) { q.wake(changes) }
func (q *local) Ping(context.Context) error { return nil }
func (q *local) Close() error               { return nil }

func (q *local) Consume(ctx context.Context, take func(Job)) error {
	for {
		select {
		case job := <-q.jobs:
			take(job)
		case <-ctx.Done():
			return nil
		}
	}
}
