package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/twokey/twokey/internal/testenv"
)

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	offer(l, string(line))
	return len(line), nil
}

func (l lines) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// enqueueUntilDelivered does the sweeper's part, since a job sent during an outage is lost.
func enqueueUntilDelivered(t *testing.T, q Queue, jobs <-chan Job, actionID string) {
	t.Helper()
	testenv.Eventually(t, "the job arrives", func() bool {
		q.Enqueue(Job{ActionID: actionID})
		for len(jobs) > 0 {
			if (<-jobs).ActionID == actionID {
				return true
			}
		}
		return false
	})
}

func TestDeliveryResumesAfterRedisIsWiped(t *testing.T) {
	t.Parallel()
	redis := testenv.Redis(t)
	server, worker := connect(t, redis.URL, "test"), connect(t, redis.URL, "test")
	jobs := consume(t, worker)
	enqueueUntilDelivered(t, server, jobs, "act_before")
	announceUntilHeard(t, worker, server, "act_before")

	testenv.Must(t, redis.Halt())
	testenv.True(t, server.Ping(t.Context()) != nil)
	server.Enqueue(Job{ActionID: "act_during"})
	announceUntilHeard(t, server, server, "act_during")

	testenv.Must(t, redis.Resume(t.Context()))
	enqueueUntilDelivered(t, server, jobs, "act_after")
	announceUntilHeard(t, worker, server, "act_after")
}

func TestQueueMayStartBeforeRedis(t *testing.T) {
	t.Parallel()
	redis := testenv.Redis(t)
	testenv.Must(t, redis.Halt())
	server, worker := connect(t, redis.URL, "test"), connect(t, redis.URL, "test")
	jobs := consume(t, worker)
	testenv.Must(t, redis.Resume(t.Context()))
	enqueueUntilDelivered(t, server, jobs, "act_1")
	announceUntilHeard(t, worker, server, "act_1")
}

func TestNothingWaitsForRedisWhileItIsDown(t *testing.T) {
	t.Parallel()
	redis, log := testenv.Redis(t), make(lines, 10)
	q, err := NewRedis(t.Context(), Redis{URL: redis.URL}, "test", log.logger())
	testenv.Must(t, err)
	testenv.Must(t, redis.Halt())
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(q.Consume(ctx, func(Job) {}), q.Close()) }()

	finishes(t, func() {
		for range backlog {
			q.Enqueue(Job{ActionID: "act_1"})
			q.Announce(Change{ActionID: "act_1"})
		}
	})
	testenv.Contains(t, receive(t, log), "Redis is unreachable")
	stop()
	testenv.Must(t, receive(t, ended))
	testenv.Equal(t, len(log), 0)
}

func TestCloseSendsWhatIsWaiting(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t).URL
	q, err := NewRedis(t.Context(), Redis{URL: url}, "test", testenv.Logger(t))
	testenv.Must(t, err)
	q.Enqueue(Job{ActionID: "act_1"})
	testenv.Must(t, q.Close())
	testenv.Equal(t, receive(t, consume(t, connect(t, url, "test"))).ActionID, "act_1")
}

func TestNamesKeepDeploymentsApart(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t).URL
	live, staging := connect(t, url, "live"), connect(t, url, "staging")
	stagingJobs, overheard := consume(t, staging), watch(t, staging, "act_live")
	otherStaging := connect(t, url, "staging")
	announceUntilHeard(t, otherStaging, staging, "act_first")

	live.Enqueue(Job{ActionID: "act_live"})
	announceUntilHeard(t, live, connect(t, url, "live"), "act_live")
	// Redis keeps order, so a stray message would have come before these.
	announceUntilHeard(t, otherStaging, staging, "act_last")
	staging.Enqueue(Job{ActionID: "act_staging"})
	testenv.Equal(t, receive(t, stagingJobs).ActionID, "act_staging")
	testenv.Equal(t, len(overheard), 0)
	testenv.Equal(t, receive(t, consume(t, live)).ActionID, "act_live")
}

func TestAStrayMessageIsLoggedAndSkipped(t *testing.T) {
	t.Parallel()
	log := make(lines, 10)
	q, err := NewRedis(t.Context(), Redis{URL: testenv.Redis(t).URL}, "test", log.logger())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, q.Close()) })
	jobs := consume(t, q)
	_, err = q.(*distributed).tasks.Enqueue(asynq.NewTask(taskType, []byte("act_1")), asynq.Queue("test"), asynq.MaxRetry(0))
	testenv.Must(t, err)
	testenv.Contains(t, receive(t, log), "no batch of jobs")
	q.Enqueue(Job{ActionID: "act_2"})
	testenv.Equal(t, receive(t, jobs).ActionID, "act_2")
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	host := strings.TrimPrefix(testenv.Redis(t).URL, "redis://")
	for _, format := range []string{"redis://:hunter2%%zz@%s", "http://:hunter2@%s", "redis://%s/hunter2", "redis://%s?hunter2=1"} {
		_, err := NewRedis(t.Context(), Redis{URL: fmt.Sprintf(format, host)}, "test", testenv.Logger(t))
		testenv.Contains(t, fmt.Sprint(err), "the Redis URL is not valid")
		testenv.Lacks(t, err.Error(), "hunter2")
	}
}
