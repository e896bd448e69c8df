package queue

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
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
func consume(t *testing.T, q Queue) <-chan Job {
	jobs, ended := make(chan Job, 2*backlog), make(chan error, 1)
	go func() { ended <- q.Consume(t.Context(), func(job Job) { offer(jobs, job) }) }()
	t.Cleanup(func() { testenv.Must(t, receive(t, ended)) })
	return jobs
}

func watch(t *testing.T, q Queue, actionID string) <-chan struct{} {
	changed, stop := q.Watch(actionID, nil)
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
		from.Announce(Change{ActionID: actionID})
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
		want, got := map[Job]int{}, map[Job]int{}
		const count = 200
		for n := range count {
			job := Job{ActionID: fmt.Sprint("act_", n/2), Status: api.StatusApproved, Agent: 1, Tool: math.MaxUint32}
			server.Enqueue(job)
			want[job]++
		}
		jobs := consume(t, worker)
		for range count {
			got[receive(t, jobs)]++
		}
		testenv.Equal(t, got, want)
	})
}

func TestAFloodCrossesRedisInBatches(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t).URL
	server, err := NewRedis(t.Context(), Redis{URL: url}, "test", testenv.Logger(t))
	testenv.Must(t, err)
	tasks := func() int { return len(server.(*distributed).redis.Keys(t.Context(), "asynq:*:t:*").Val()) }
	sent := 0
	testenv.Eventually(t, "the flood has filled many tasks", func() bool {
		for range backlog / 10 {
			server.Enqueue(Job{ActionID: "act_flood", Agent: 1})
			sent++
		}
		return tasks() > 10*tasksAtOnce
	})
	testenv.Less(t, tasks(), sent/10)
	testenv.Must(t, server.Close())
}

func TestAnIdleWorkerDoesNotSpin(t *testing.T) {
	t.Parallel()
	worker := connect(t, testenv.Redis(t).URL, "test").(*distributed)
	scripts := func() (calls int) {
		_, stats, _ := strings.Cut(worker.redis.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:calls=")
		_, _ = fmt.Sscanf(stats, "%d", &calls) // There is no line before the first call.
		return calls
	}
	began := time.Now()
	consume(t, worker)
	testenv.Eventually(t, "the worker has looked several times", func() bool { return scripts() > 8 })
	testenv.Less(t, longestNap, time.Since(began))
}

func TestWatcherHearsOnlyOfTheStatusesThatItWants(t *testing.T) {
	t.Parallel()
	q := NewLocal()
	done, stop := q.Watch("act_1", api.Status.Done)
	defer stop()
	q.Announce(Change{"act_1", api.StatusRunning})
	testenv.Equal(t, len(done), 0)
	q.Announce(Change{"act_1", api.StatusSucceeded})
	testenv.Equal(t, len(done), 1)
}

func TestWakeUpReachesOnlyThoseWhoWatch(t *testing.T) {
	each(t, func(t *testing.T, server, worker Queue) {
		same, all, other := watch(t, server, "act_1"), watch(t, server, ""), watch(t, server, "act_2")
		stopped, stop := server.Watch("act_1", nil)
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

func TestFullLocalQueueDropsJobsRatherThanBlock(t *testing.T) {
	t.Parallel()
	q := NewLocal()
	finishes(t, func() {
		for range backlog + 1 {
			q.Enqueue(Job{ActionID: "act_1"})
		}
	})
	testenv.Equal(t, receive(t, consume(t, q)).ActionID, "act_1")
}

func TestStoppedWatchersLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	var h hub
	_, stop := h.Watch("act_1", nil)
	stop()
	stop()
	testenv.Equal(t, len(h.watchers), 0)
}

func TestReadersAreRepeatedAndThoseOfASilentProcessForgotten(t *testing.T) {
	t.Parallel()
	var board readerBoard
	start, own, theirs := time.Now(), Readers{"act_1": {"ann"}}, Readers{"act_1": {"bob"}}
	published := func(readers Readers, after time.Duration) bool {
		board.share(readers, start.Add(after))
		return board.takeUnsent() != nil
	}
	got := []bool{
		published(nil, 0), published(own, 0), published(own, time.Second), published(own, readersRepeat),
		published(nil, readersRepeat), published(nil, readersLife),
	}
	testenv.Equal(t, got, []bool{false, true, false, true, true, false})

	board.hear("other", theirs, start)
	others, _ := board.share(nil, start.Add(readersRepeat))
	testenv.Equal(t, others, []Readers{theirs})
	others, _ = board.share(nil, start.Add(readersLife))
	testenv.Equal(t, len(others), 0)
}
