package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/twokey/twokey/internal/canon"
)

const (
	// taskType names a task, which holds a batch of jobs.
	taskType = "jobs"
	// longestNap is how long an idle worker goes without looking for itself, in case a notice was lost.
	longestNap = 250 * time.Millisecond
	// tasksAtOnce lets asynq fetch a task while it strikes off the ones before.
	tasksAtOnce  = 4
	redisTimeout = 2 * time.Second
)

// distributed delivers jobs through asynq, and wake-ups through Redis pub/sub.
type distributed struct {
	hub
	// name keeps deployments that share a Redis server apart.
	name  string
	redis *redis.Client
	tasks *asynq.Client
	log   *slog.Logger
	// origin tells this process's notices from the others'.
	origin string

	// The outbox keeps Redis off the path of requests, so that they are accepted while it is down.
	outbox  sync.Mutex
	jobs    []Job
	changes []Change
	readers readerBoard
	// unsent signals that the outbox has something, and newTask that asynq's queue has.
	unsent, newTask chan struct{}

	closing      chan struct{}
	subscription *redis.PubSub
	background   sync.WaitGroup
	outage       outage
}

// notice is what one process publishes to all the others.
type notice struct {
	Origin  string   `json:"origin"`
	Changes []Change `json:"changes,omitempty"`
	NewTask bool     `json:"new_task,omitzero"`
	// Readers is nil unless they have changed, or are due to be repeated.
	Readers *Readers `json:"readers,omitzero"`
}

// NewRedis returns the queue of the distributed deployment. Redis need not be up yet.
func NewRedis(ctx context.Context, server Redis, name string, log *slog.Logger) (Queue, error) {
	client, err := server.client()
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	q := &distributed{
		name: name, redis: client, tasks: asynq.NewClientFromRedisClient(client), log: log,
		origin: rand.Text(), unsent: make(chan struct{}, 1), newTask: make(chan struct{}, 1),
		closing: make(chan struct{}), subscription: client.Subscribe(ctx, name), outage: outage{failing: map[string]bool{}},
	}
	q.background.Go(q.listen)
	q.background.Go(func() { q.keepSending(ctx) })
	return q, nil
}

func (q *distributed) Enqueue(jobs ...Job) { q.post(jobs, nil) }

func (q *distributed) Announce(changes ...Change) {
	q.wake(changes) // Watchers in this process do not depend on Redis.
	q.post(nil, changes)
}

func (q *distributed) post(jobs []Job, changes []Change) {
	q.outbox.Lock()
	defer q.outbox.Unlock()
	q.jobs = append(q.jobs, jobs[:min(len(jobs), backlog-len(q.jobs))]...)
	q.changes = append(q.changes, changes[:min(len(changes), backlog-len(q.changes))]...)
	offer(q.unsent, struct{}{})
}

// keepSending sends all that is waiting, as one task and one notice. So a lone message goes at once, and a flood in batches.
func (q *distributed) keepSending(ctx context.Context) {
	for closed := false; !closed; {
		select {
		case <-q.unsent:
		case <-q.closing:
			closed = true
		}
		q.outbox.Lock()
		jobs, changes := q.jobs, q.changes
		q.jobs, q.changes = nil, nil
		q.outbox.Unlock()
		if readers := q.readers.takeUnsent(); len(jobs)+len(changes) > 0 || readers != nil {
			q.send(ctx, jobs, changes, readers)
		}
	}
}

func (q *distributed) send(ctx context.Context, jobs []Job, changes []Change, readers *Readers) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	if len(jobs) > 0 {
		_, err := q.tasks.EnqueueContext(ctx, asynq.NewTask(taskType, canon.Marshal(jobs)), asynq.Queue(q.name), asynq.MaxRetry(0))
		q.outage.note(q.log, "jobs", err)
	}
	message := canon.Marshal(notice{Origin: q.origin, Changes: changes, NewTask: len(jobs) > 0, Readers: readers})
	q.outage.note(q.log, "wake-ups", q.redis.Publish(ctx, q.name, []byte(message)).Err())
}

func (q *distributed) listen() {
	for message := range q.subscription.Channel() {
		var heard notice
		if json.Unmarshal([]byte(message.Payload), &heard) != nil {
			continue // A probe's is empty.
		}
		if heard.NewTask {
			offer(q.newTask, struct{}{})
		}
		if heard.Origin == q.origin {
			continue
		}
		q.wake(heard.Changes)
		if heard.Readers != nil {
			q.readers.hear(heard.Origin, *heard.Readers, time.Now())
		}
	}
}

// napping is the Redis client of a worker's asynq server, which can only poll. When asynq's
// script finds the queue empty, this holds the answer back until a notice tells of a new task.
type napping struct {
	redis.UniversalClient
	queue *distributed
	stop  <-chan struct{}
}

func (c napping) EvalSha(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	answer := c.UniversalClient.EvalSha(ctx, script, keys, args...)
	// asynq tries again at once after an error, which would spin while Redis is down.
	if answer.Err() != nil && !redis.HasErrorPrefix(answer.Err(), "NOSCRIPT") && strings.HasSuffix(keys[0], ":pending") {
		select {
		case <-c.queue.newTask:
		case <-time.After(longestNap):
		case <-c.stop:
		}
	}
	return answer
}

func (q *distributed) Consume(ctx context.Context, take func(Job)) error {
	server := asynq.NewServerFromRedisClient(napping{q.redis, q, ctx.Done()}, asynq.Config{
		Concurrency:       tasksAtOnce,
		Queues:            map[string]int{q.name: 1},
		TaskCheckInterval: time.Nanosecond,
		LogLevel:          asynq.FatalLevel,
		HealthCheckFunc:   func(err error) { q.outage.note(q.log, "health", err) },
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) {
			q.log.Error("a message in Redis is no batch of jobs", "error", err)
		}),
	})
	// Jobs are taken on this goroutine, since asynq does not always wait for its handlers.
	batches := make(chan []Job)
	err := server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		var batch []Job
		if err := json.Unmarshal(task.Payload(), &batch); err != nil {
			return err
		}
		select {
		case batches <- batch:
		case <-ctx.Done():
		}
		return nil // Retries are the sweeper's business.
	}))
	if err != nil {
		return err
	}
	defer server.Shutdown()
	for {
		select {
		case batch := <-batches:
			for _, job := range batch {
				take(job)
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (q *distributed) Ping(ctx context.Context) error { return probe(ctx, q.redis, q.name) }

func (q *distributed) Close() error {
	close(q.closing)
	err := q.subscription.Close()
	q.background.Wait()
	return errors.Join(err, q.redis.Close())
}

// outage logs when one use of Redis begins to fail and when all work again, and not for every message in between.
// Uses are kept apart because a Redis that is full or read-only refuses jobs, and still passes wake-ups on.
type outage struct {
	mu      sync.Mutex
	failing map[string]bool
}

func (o *outage) note(log *slog.Logger, use string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasDown := len(o.failing) > 0
	if err == nil {
		delete(o.failing, use)
	} else {
		o.failing[use] = true
	}
	switch down := len(o.failing) > 0; {
	case down && !wasDown:
		log.Warn("Redis is unreachable or refuses writes; until it is back, work starts a few seconds late", "error", named(err))
	case wasDown && !down:
		log.Info("Redis is reachable again")
	}
}
