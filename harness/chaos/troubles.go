package chaos

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
)

// These are the races in which the shop puts an action off: it turns the action away for a while, or only accepts it.

// retryAfter is what the shop asks for when it sends Retry-After.
const retryAfter = 2 * time.Second

// rebuff is how the shop turns requests away.
type rebuff struct {
	method     string
	status     int
	retryAfter time.Duration
}

// turnedAway has the shop rebuff an approved action for between half a second and eight, from its first try.
func turnedAway(how rebuff) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		length := 500 * time.Millisecond << p.dice.IntN(5)
		if length > 2*time.Second {
			p.ownOrder() // A few such waits in one queue would use up the run windows of all behind them.
		}
		p.submit(ctx)
		r := p.parked(ctx)
		if r == nil {
			return
		}
		var until time.Time
		p.shop.with(p.refund, func(_ *order, t *ticket) {
			t.rebuffs = func(method string) *rebuff {
				if method == how.method && until.IsZero() {
					until = time.Now().Add(length)
					p.troubled(until.Add(how.retryAfter))
					p.happened()
				}
				if method != how.method || time.Now().After(until) {
					return nil
				}
				return &how
			}
		})
		p.approve(ctx, r, "sam", "fay")
	}
}

func (how *rebuff) answer(w http.ResponseWriter) {
	if how.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(how.retryAfter.Seconds())))
	}
	w.WriteHeader(how.status)
}

// troubled notes that the shop keeps the action from running, from now until the given time.
func (p *play) troubled(until time.Time) {
	p.note(func(*record) { p.trouble = span{time.Now(), until} })
}

// refuseConnection sends the call to the side door, and keeps that shut until Twokey says that it was refused there.
func (p *play) refuseConnection(ctx context.Context) {
	side := p.shop.side
	if !side.TryLock() {
		p.submit(ctx) // Another action has the door, so this is an ordinary refund.
		return
	}
	defer side.Unlock()
	p.ownOrder()
	p.tool = sideDoorTool
	p.submit(ctx)
	r := p.parked(ctx)
	if r == nil {
		return
	}
	if err := side.shut(); err != nil {
		p.mishap(err)
		return
	}
	shut := time.Now()
	p.approve(ctx, r, "sam", "fay")
	for a := p.read(ctx); a != nil; a = p.read(ctx) {
		if strings.Contains(a.Message, "the connection was refused") {
			p.happened()
			break
		}
		if a.Done || a.Status == api.StatusPending || !pause(ctx, 100*time.Millisecond) {
			break
		}
	}
	if err := side.reopen(context.WithoutCancel(ctx)); err != nil {
		p.mishap(err)
	}
	p.note(func(*record) { p.trouble = span{shut, time.Now()} })
	p.finish(ctx)
}

// job is what comes of a call that the shop answers with 202.
type job struct {
	// reconciled is true if Twokey can look the job up.
	reconciled, succeeds bool
}

// accepted has the shop answer 202, and do the job up to a second and a half later.
func accepted(j job) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.tool.reconciled = j.reconciled
		if !j.reconciled {
			p.ownOrder() // Twokey frees the order at the 202, so the job could land in the middle of another write.
		}
		lag := p.upTo(1500 * time.Millisecond)
		started, done := make(chan struct{}), make(chan struct{})
		p.onCall(func(perform func() int) int {
			close(started)
			time.AfterFunc(lag, func() {
				defer close(done)
				p.endJob(j, j.succeeds && perform() == http.StatusOK)
			})
			return http.StatusAccepted
		})
		p.submit(ctx)
		p.finish(ctx)
		select {
		case <-started:
			<-done
		default:
		}
	}
}

// endJob goes by what was paid, since a job that was to succeed fails if its If-Match no longer holds.
func (p *play) endJob(planned job, paid bool) {
	p.shop.with(p.refund, func(_ *order, t *ticket) { t.jobFailed = !paid })
	p.note(func(*record) { p.accepted, p.refused, p.raced = true, !paid, paid == planned.succeeds })
}
