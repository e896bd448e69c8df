package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	taskType = "action"
	// newSuffix ends the name of the queue of new submissions.
	newSuffix = "-new"
	// asynq only polls, so this bounds the delay from approval to tool call. A shorter one costs idle CPU.
	pollInterval = 12 * time.Millisecond
	// handlerLimit must outlast any handler: asynq abandons one after it.
	handlerLimit = time.Hour
	redisTimeout = 2 * time.Second
	senders      = 4
)

// distributed delivers jobs through asynq, and wake-ups through Redis pub/sub.
type distributed struct {
	hub
	// name keeps deployments that share a Redis server apart.
	name  string
	redis *redis.Client
	tasks *asynq.Client
	log   *slog.Logger

	// These hold the ids that wait to be sent. origin starts this process's wake-ups, so that it can skip their echo.
	jobs, newJobs, changes chan string
	origin                 string

	closing      chan struct{}
	subscription *redis.PubSub
	background   sync.WaitGroup
	outage       outage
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
		jobs: make(chan string, backlog), newJobs: make(chan string, backlog), changes: make(chan string, backlog), origin: rand.Text(),
		closing: make(chan struct{}), subscription: client.Subscribe(ctx, name),
	}
	q.background.Go(q.listen)
	q.background.Go(func() { q.send(ctx, q.changes, q.publish) })
	for range senders {
		q.background.Go(func() { q.send(ctx, q.jobs, q.enqueueIn(name)) })
		q.background.Go(func() { q.send(ctx, q.newJobs, q.enqueueIn(name+newSuffix)) })
	}
	return q, nil
}

func (q *distributed) Enqueue(actionID string) { offer(q.jobs, actionID) }

func (q *distributed) EnqueueNew(actionID string) { offer(q.newJobs, actionID) }

func (q *distributed) Announce(actionID string) {
	q.wake(actionID) // Watchers in this process do not depend on Redis.
	offer(q.changes, actionID)
}

// send keeps Redis off the path of requests, so that they are accepted while it is down.
func (q *distributed) send(ctx context.Context, waiting <-chan string, deliver func(context.Context, string) error) {
	for {
		select {
		case actionID := <-waiting:
			bounded, cancel := context.WithTimeout(ctx, redisTimeout)
			q.outage.note(q.log, deliver(bounded, actionID))
			cancel()
		case <-q.closing:
			return
		}
	}
}

func (q *distributed) enqueueIn(queue string) func(context.Context, string) error {
	return func(ctx context.Context, actionID string) error {
		_, err := q.tasks.EnqueueContext(ctx, asynq.NewTask(taskType, []byte(actionID)),
			asynq.Queue(queue), asynq.MaxRetry(0), asynq.Timeout(handlerLimit))
		return err
	}
}

// publish sends a wake-up, and in the same message all that wait behind it.
func (q *distributed) publish(ctx context.Context, actionID string) error {
	words := []string{q.origin, actionID}
	for range len(q.changes) {
		words = append(words, <-q.changes)
	}
	return q.redis.Publish(ctx, q.name, strings.Join(words, " ")).Err()
}

func (q *distributed) listen() {
	for message := range q.subscription.Channel() {
		if origin, actionIDs, _ := strings.Cut(message.Payload, " "); origin != q.origin {
			for actionID := range strings.FieldsSeq(actionIDs) {
				q.wake(actionID)
			}
		}
	}
}

func (q *distributed) Consume(ctx context.Context, handle func(actionID string)) error {
	server := asynq.NewServerFromRedisClient(q.redis, asynq.Config{
		Concurrency:       concurrency,
		Queues:            map[string]int{q.name: 2, q.name + newSuffix: 1},
		StrictPriority:    true,
		TaskCheckInterval: pollInterval,
		ShutdownTimeout:   handlerLimit,
		LogLevel:          asynq.FatalLevel,
		HealthCheckFunc:   func(err error) { q.outage.note(q.log, err) },
		// asynq recovers from a handler's panic, and would otherwise tell no one.
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, err error) {
			q.log.Error("a job did not end cleanly", "action", string(task.Payload()), "error", err)
		}),
	})
	// asynq stops waiting for a handler whose Redis lease lapses, so we keep our own count.
	var running sync.RWMutex
	err := server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		running.RLock()
		defer running.RUnlock()
		if ctx.Err() == nil {
			handle(string(task.Payload()))
		}
		return nil // Retries are the sweeper's business.
	}))
	if err != nil {
		return err
	}
	<-ctx.Done()
	server.Shutdown()
	running.Lock()
	defer running.Unlock()
	return nil
}

func (q *distributed) Ping(ctx context.Context) error { return q.redis.Ping(ctx).Err() }

func (q *distributed) Close() error {
	// Let the last changes be heard, but do not wait out an outage.
	for deadline := time.Now().Add(redisTimeout); len(q.jobs)+len(q.newJobs)+len(q.changes) > 0 && !q.outage.ongoing() && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
	close(q.closing)
	err := q.subscription.Close()
	q.background.Wait()
	return errors.Join(err, q.redis.Close())
}

// outage logs when Redis goes away and when it is back, and not for every message in between.
type outage struct {
	mu   sync.Mutex
	down bool
}

func (o *outage) ongoing() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.down
}

func (o *outage) note(log *slog.Logger, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && !o.down:
		log.Warn("Redis is unreachable; until it is back, work starts a few seconds late", "error", err)
	case err == nil && o.down:
		log.Info("Redis is reachable again")
	}
	o.down = err != nil
}
