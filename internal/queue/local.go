package queue

import "context"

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
