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
	// bulkSuffix ends the name of the queue for jobs beyond an agent's ration.
	bulkSuffix = "-bulk"
	// asynq only polls, so this bounds the delay from approval to tool call. A shorter one costs idle CPU.
	pollInterval = 12 * time.Millisecond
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

	ration     ration
	jobs, bulk outbox[Job]
	changes    outbox[string]
	// origin starts this process's wake-ups, so that it can skip their echo.
	origin string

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
		jobs: make(outbox[Job], backlog), bulk: make(outbox[Job], backlog), changes: make(outbox[string], backlog), origin: rand.Text(),
		closing: make(chan struct{}), subscription: client.Subscribe(ctx, name), outage: outage{failing: map[string]bool{}},
	}
	q.background.Go(q.listen)
	q.background.Go(func() { q.jobs.send(ctx, q.closing, q.enqueueIn(name)) })
	q.background.Go(func() { q.bulk.send(ctx, q.closing, q.enqueueIn(name+bulkSuffix)) })
	q.background.Go(func() { q.changes.send(ctx, q.closing, q.publish) })
	return q, nil
}

func (q *distributed) Enqueue(job Job) {
	if q.ration.allows(job.Agent, time.Now()) {
		offer(q.jobs, job)
	} else {
		offer(q.bulk, job)
	}
}

func (q *distributed) Announce(actionID string) {
	q.wake(actionID) // Watchers in this process do not depend on Redis.
	offer(q.changes, actionID)
}

func (q *distributed) enqueueIn(queue string) func(context.Context, []Job) {
	return func(ctx context.Context, jobs []Job) {
		_, err := q.tasks.EnqueueContext(ctx, asynq.NewTask(taskType, canon.Marshal(jobs)), asynq.Queue(queue), asynq.MaxRetry(0))
		q.outage.note(q.log, "jobs", err)
	}
}

func (q *distributed) publish(ctx context.Context, actionIDs []string) {
	q.outage.note(q.log, "wake-ups", q.redis.Publish(ctx, q.name, q.origin+" "+strings.Join(actionIDs, " ")).Err())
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

func (q *distributed) Consume(ctx context.Context, take func(Job)) error {
	server := asynq.NewServerFromRedisClient(q.redis, asynq.Config{
		Concurrency:       tasksAtOnce,
		Queues:            map[string]int{q.name: 2, q.name + bulkSuffix: 1},
		StrictPriority:    true,
		TaskCheckInterval: pollInterval,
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
