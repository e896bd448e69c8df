package queue

import (
	"fmt"
	"math"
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

func TestAFloodCrossesRedisInBatchesAndBehindOtherAgents(t *testing.T) {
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
	server.Enqueue(Job{ActionID: "act_quiet", Agent: 2})
	testenv.Must(t, server.Close())

	jobs, ahead := consume(t, connect(t, url, "test")), 0
	for receive(t, jobs).ActionID != "act_quiet" {
		ahead++
	}
	testenv.Less(t, ahead, sent/2)
}

func TestARationIsEachAgentsAndLastsASecond(t *testing.T) {
	t.Parallel()
	var r ration
	now := time.Now()
	for range rationedJobs {
		testenv.True(t, r.allows(1, now))
	}
	testenv.False(t, r.allows(1, now.Add(time.Second-1)))
	testenv.True(t, r.allows(2, now))
	testenv.True(t, r.allows(1, now.Add(time.Second)))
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
	_, stop := h.Watch("act_1")
	stop()
	stop()
	testenv.Equal(t, len(h.watchers), 0)
}
