package queue

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
)

// each runs a test on both kinds of queue. With Redis, server and worker are separate instances.
func each(t *testing.T, test func(t *testing.T, server, worker Queue)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		q := NewLocal()
		test(t, q, q)
		testenv.Must(t, q.Close())
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		url := testenv.Redis(t).URL
		test(t, connect(t, url, "test"), connect(t, url, "test"))
	})
}

func connect(t *testing.T, url, name string) Queue {
	q, err := NewRedis(t.Context(), Redis{URL: url}, name, testenv.Logger(t))
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, q.Close()) })
	return q
}

// consume returns the jobs that a queue delivers until the test ends.
func consume(t *testing.T, q Queue) <-chan string {
	jobs, ended := make(chan string, 2*backlog), make(chan error, 1)
	go func() { ended <- q.Consume(t.Context(), func(actionID string) { offer(jobs, actionID) }) }()
	t.Cleanup(func() { testenv.Must(t, receive(t, ended)) })
	return jobs
}

func watch(t *testing.T, q Queue, actionID string) <-chan struct{} {
	changed, stop := q.Watch(actionID)
	t.Cleanup(stop)
	return changed
}

func receive[T any](t *testing.T, channel <-chan T) (message T) {
	t.Helper()
	select {
	case message = <-channel:
	case <-time.After(testenv.Patience):
		t.Fatal("nothing arrived")
	}
	return message
}

// announceUntilHeard repeats itself because a wake-up sent before the subscription stands is lost.
func announceUntilHeard(t *testing.T, from, to Queue, actionID string) {
	t.Helper()
	changed := watch(t, to, actionID)
	testenv.Eventually(t, "the watcher wakes", func() bool {
		from.Announce(actionID)
		return len(changed) > 0
	})
}

// finishes ends the test if work blocks.
func finishes(t *testing.T, work func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	receive(t, done)
}

func TestEveryJobReachesAWorker(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		testenv.Must(t, server.Ping(t.Context()))
		want, got := map[string]int{}, map[string]int{}
		const count = 3 * concurrency
		for n := range count {
			id := fmt.Sprint("act_", n/2)
			server.Enqueue(id)
			want[id]++
		}
		jobs := consume(t, worker)
		for range count {
			got[receive(t, jobs)]++
		}
		testenv.Equal(t, got, want)
	})
}

func TestNewSubmissionsWaitBehindOtherJobs(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		arrived, proceed, ended := make(chan string), make(chan struct{}), make(chan error, 1)
		for range 3 * concurrency {
			server.EnqueueNew("act_new")
		}
		server.Enqueue("act_approved")
		if q, ok := server.(*distributed); ok {
			testenv.Eventually(t, "Redis has the jobs", func() bool {
				return len(q.redis.Keys(t.Context(), "asynq:*:t:*").Val()) == 3*concurrency+1
			})
		}
		go func() {
			ended <- worker.Consume(t.Context(), func(actionID string) {
				select {
				case arrived <- actionID:
					<-proceed
				case <-proceed:
				}
			})
		}()
		t.Cleanup(func() { testenv.Must(t, receive(t, ended)) })
		defer close(proceed)
		first := map[string]int{}
		for range concurrency {
			first[receive(t, arrived)]++
		}
		testenv.Equal(t, first, map[string]int{"act_approved": 1, "act_new": concurrency - 1})
	})
}

func TestWakeUpReachesOnlyThoseWhoWatch(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		same, all, other := watch(t, server, "act_1"), watch(t, server, ""), watch(t, server, "act_2")
		stopped, stop := server.Watch("act_1")
		stop()
		announceUntilHeard(t, worker, server, "act_1")
		receive(t, same)
		receive(t, all)
		testenv.Equal(t, len(other)+len(stopped), 0)
	})
}

func TestSlowWatcherHoldsUpNoOne(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		slow := watch(t, server, "")
		for n := range 5 {
			announceUntilHeard(t, worker, server, fmt.Sprint("act_", n))
		}
		testenv.Equal(t, len(slow), 1)
	})
}

func TestConsumeRunsJobsSideBySideAndWaitsForThem(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var running atomic.Int32
		release, runningAtReturn := make(chan struct{}), make(chan int32, 1)
		releaseAll := sync.OnceFunc(func() { close(release) })
		defer releaseAll()
		go func() {
			if err := worker.Consume(ctx, func(string) {
				running.Add(1)
				<-release
				running.Add(-1)
			}); err != nil {
				t.Error(err)
			}
			runningAtReturn <- running.Load()
		}()
		server.Enqueue("act_1")
		server.Enqueue("act_2")
		testenv.Eventually(t, "both jobs run", func() bool { return running.Load() == 2 })
		stop()
		// A wrong return cannot be waited for, only given the chance to happen.
		time.AfterFunc(10*pollInterval, releaseAll)
		testenv.Equal(t, receive(t, runningAtReturn), 0)
	})
}

func TestFullLocalQueueDropsJobsRatherThanBlock(t *testing.T) {
	t.Parallel()
	q := NewLocal()
	finishes(t, func() {
		for range backlog + 1 {
			q.Enqueue("act_1")
		}
	})
	testenv.Equal(t, receive(t, consume(t, q)), "act_1")
}

func TestStoppedWatchersLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	var h hub
	_, stop := h.Watch("act_1")
	stop()
	stop()
	testenv.Equal(t, len(h.watchers), 0)
}
