package pace_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// line runs on synctest's clock, so its times are exact.
type line struct {
	pace.Line
	t     *testing.T
	began time.Time
}

func withLine(t *testing.T, count int, period time.Duration, test func(t *testing.T, l *line)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, began: time.Now()}
		l.SetRate(calls.Rate{Count: count, Period: period})
		test(t, l)
	})
}

func (l *line) reserve(rank pace.Rank, slots int) error {
	return l.Reserve(l.t.Context(), pace.Claim{Rank: rank, Slots: slots, Patience: pace.Patience})
}

// send returns when the requests went.
func (l *line) send(rank pace.Rank, slots int) time.Duration {
	testenv.Must(l.t, l.reserve(rank, slots))
	for range slots {
		testenv.Must(l.t, l.Use())
	}
	return time.Since(l.began)
}

func busy(err error) pace.Busy {
	if refusal, ok := errors.AsType[*pace.Busy](err); ok {
		return *refusal
	}
	return pace.Busy{}
}

func TestNoPeriodHoldsMoreThanTheRateHoweverLateASlotIsUsed(t *testing.T) {
	withLine(t, 5, time.Second, func(t *testing.T, l *line) {
		sent := make(chan time.Duration, 60)
		var checks sync.WaitGroup
		for i := range 30 {
			checks.Go(func() {
				testenv.Must(t, l.reserve(pace.Rank(i%3), 2))
				for range 2 {
					testenv.Must(t, l.Use())
					sent <- time.Since(l.began)
					time.Sleep(time.Duration(i%7) * 90 * time.Millisecond)
				}
			})
		}
		checks.Wait()
		times := make([]time.Duration, 60)
		for i := range times {
			if times[i] = <-sent; i >= 5 {
				testenv.AtMost(t, times[i-5]+time.Second, times[i])
			}
		}
	})
}

func TestApprovedWorkGoesFirstAndEachRankInOrder(t *testing.T) {
	withLine(t, 1, time.Second, func(t *testing.T, l *line) {
		l.send(pace.Unapproved, 1)
		ranks := []pace.Rank{pace.Unapproved, pace.Allowed, pace.Reviewed, pace.Unapproved, pace.Reviewed}
		seconds := make([]float64, len(ranks))
		var waiters sync.WaitGroup
		for i, rank := range ranks {
			waiters.Go(func() { seconds[i] = l.send(rank, 1).Seconds() })
			synctest.Wait()
		}
		waiters.Wait()
		testenv.Equal(t, seconds, []float64{4, 3, 1, 5, 2})
	})
}

func TestRequestsThatMustGoTogetherArePaidForAfterwards(t *testing.T) {
	withLine(t, 1, time.Second, func(t *testing.T, l *line) {
		testenv.Equal(t, []time.Duration{l.send(pace.Reviewed, 2), l.send(pace.Reviewed, 2)}, []time.Duration{0, 2 * time.Second})
	})
}

func TestASlotThatIsGivenBackIsFreeAtOnce(t *testing.T) {
	withLine(t, 2, time.Hour, func(t *testing.T, l *line) {
		testenv.Must(t, l.reserve(pace.Reviewed, 2))
		time.AfterFunc(time.Second, func() { l.Release(2) })
		testenv.Equal(t, l.send(pace.Unapproved, 2), time.Second)
	})
}

func TestRoomIsKeptForApprovedWorkThatWasToldToComeBack(t *testing.T) {
	withLine(t, 1, time.Minute, func(t *testing.T, l *line) {
		l.send(pace.Unapproved, 1)
		testenv.Equal(t, busy(l.reserve(pace.Reviewed, 1)), pace.Busy{Wait: time.Minute})
		time.Sleep(time.Minute)
		var other sync.WaitGroup
		other.Go(func() { testenv.Less(t, 0, busy(l.reserve(pace.Unapproved, 1)).Wait) })
		time.Sleep(10 * time.Second)
		testenv.Equal(t, l.send(pace.Reviewed, 1), 70*time.Second)
		other.Wait()
	})
}

func TestAPauseHoldsEveryRequestEvenWithNoRate(t *testing.T) {
	withLine(t, 0, 0, func(t *testing.T, l *line) {
		testenv.Must(t, l.reserve(pace.Reviewed, 1))
		l.Pause(5 * time.Second)
		l.Pause(time.Second)
		testenv.Equal(t, busy(l.Use()), pace.Busy{Paused: true, Wait: 5 * time.Second})
		testenv.Equal(t, l.send(pace.UnderWay, 1), 5*time.Second)
		l.Pause(30 * 24 * time.Hour)
		testenv.Equal(t, busy(l.reserve(pace.Unapproved, 1)), pace.Busy{Paused: true, Wait: time.Hour})
	})
}

func TestAWaitEndsWithItsContextOrItsPatience(t *testing.T) {
	withLine(t, 1, time.Second, func(t *testing.T, l *line) {
		testenv.Must(t, l.reserve(pace.Allowed, 1))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		testenv.ErrorIs(t, l.Reserve(ctx, pace.Claim{Slots: 1, Patience: pace.Patience}), context.Canceled)
		testenv.Equal(t, busy(l.reserve(pace.Allowed, 1)), pace.Busy{Wait: time.Second})
		testenv.Equal(t, time.Since(l.began), time.Second+pace.Patience)
	})
}
