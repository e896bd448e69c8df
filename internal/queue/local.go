package queue

import (
	"context"
	"sync"
)

// local delivers within one process.
type local struct {
	hub
	jobs, newJobs chan string
}

// NewLocal returns the queue of the embedded deployment.
func NewLocal() Queue {
	return &local{jobs: make(chan string, backlog), newJobs: make(chan string, backlog)}
}

func (q *local) Enqueue(actionID string)    { offer(q.jobs, actionID) }
func (q *local) EnqueueNew(actionID string) { offer(q.newJobs, actionID) }
func (q *local) Announce(actionID string)   { q.wake(actionID) }
func (q *local) Ping(context.Context) error { return nil }
func (q *local) Close() error               { return nil }

func (q *local) Consume(ctx context.Context, handle func(actionID string)) error {
	var handlers sync.WaitGroup
	for range concurrency {
		handlers.Go(func() {
			for ctx.Err() == nil {
				select {
				case actionID := <-q.jobs:
					handle(actionID)
					continue
				default:
				}
				select {
				case actionID := <-q.jobs:
					handle(actionID)
				case actionID := <-q.newJobs:
					handle(actionID)
				case <-ctx.Done():
				}
			}
		})
	}
	handlers.Wait()
	return nil
}
