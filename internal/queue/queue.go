// Package queue delivers jobs to workers and wake-ups to whoever is waiting.
//
// Both carry an action's id and nothing else, and delivery is best effort. The
// database says what work is due, so a lost, late or repeated message is harmless.
package queue

import "context"

// Queue is in-process or Redis delivery.
type Queue interface {
	// Enqueue asks some worker to look at an action. It never blocks.
	Enqueue(actionID string)
	// EnqueueNew is Enqueue for a new submission, which waits behind all other jobs.
	EnqueueNew(actionID string)
	// Announce wakes those who watch an action, in every process. It never blocks.
	Announce(actionID string)
	// Watch returns a channel that signals after the action changes, or after any does if the id is empty.
	// Signals that arrive while one is unread merge into it, so a slow watcher holds up no one.
	Watch(actionID string) (changed <-chan struct{}, stop func())
	// Consume runs handle for each job until ctx ends, and then waits for the handlers that are running.
	Consume(ctx context.Context, handle func(actionID string)) error
	// Ping reports whether delivery works.
	Ping(ctx context.Context) error
	// Close sends what is still waiting, if it can. Call it once, after Consume has returned.
	Close() error
}

const (
	// concurrency is how many jobs one worker takes off the queue at once.
	concurrency = 64
	// backlog is how many messages may wait in memory. The sweeper makes up for any beyond it.
	backlog = 10_000
)

func offer[T any](channel chan<- T, message T) {
	select {
	case channel <- message:
	default:
	}
}
