package chaos

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
)

// race is what is planned for an action.
type race struct {
	name string
	// weight is how many of every hundred actions get it.
	weight, amount int
	// begin submits the action and stages the race. The action is then seen to its end.
	begin func(*play, context.Context)
}

var races = []race{
	{"allowed, submitted twice at once", 9, allowed, (*play).submitTwice},
	{"denied by the policy", 2, forbidden, (*play).submitTwice},
	{"four approvals at once", 8, reviewed, inReview((*play).approveAtOnce)},
	{"a step against the one before it", 4, reviewed, routed(inOrder, (*play).approveOutOfTurn)},
	{"a stand-in against the escalation", 4, reviewed, routed(escalating, (*play).standIn)},
	{"too few distinct valid approvals", 5, reviewed, inReview((*play).approveTooFew)},
	{"approval against rejection", 7, reviewed, inReview((*play).rejectMeanwhile)},
	{"approval against cancellation", 6, reviewed, inReview((*play).cancelMeanwhile)},
	{"last read against cancellation", 8, reviewed, inReview((*play).cancelAtRead)},
	{"approval against a target change", 7, reviewed, inReview((*play).changeMeanwhile)},
	{"call against a target change", 4, reviewed, atCall(changeFirst)},
	{"approval against the review deadline", 4, reviewed, (*play).approveAtDeadline},
	{"last read against the run deadline", 2, reviewed, (*play).readAtDeadline},
	{"connection dropped before the effect", 3, reviewed, atCall(dropBefore)},
	{"connection dropped after the effect", 4, reviewed, atCall(dropAfter)},
	{"call refused by the shop", 2, allowed, atCall(refuse)},
	{"answer lost, retried without a key", 1, allowed, loseAnswer((*play).withoutKey)},
	{"answer lost in review, retried without a key", 1, reviewed, loseAnswer((*play).withoutKey)},
	{"answer lost, retried with a new auto- key", 2, allowed, loseAnswer((*play).withAutoKey)},
	{"answer lost, retried over MCP", 2, allowed, loseAnswer((*play).overMCP)},
	{"429 with Retry-After", 2, reviewed, turnedAway(rebuff{http.MethodPost, http.StatusTooManyRequests, retryAfter})},
	{"429 without Retry-After", 2, reviewed, turnedAway(rebuff{http.MethodPost, http.StatusTooManyRequests, 0})},
	{"503 to the last read", 2, reviewed, turnedAway(rebuff{http.MethodGet, http.StatusServiceUnavailable, 0})},
	{"connection refused", 2, reviewed, (*play).refuseConnection},
	{"202, looked up, and the job succeeds", 1, reviewed, accepted(job{reconciled: true, succeeds: true})},
	{"202, looked up, and the job fails", 1, reviewed, accepted(job{reconciled: true})},
	{"202, not looked up, and the job succeeds", 1, reviewed, accepted(job{succeeds: true})},
	{"202, not looked up, and the job fails", 1, reviewed, accepted(job{})},
	{"poisoned at its votes", 1, reviewed, poisoned((*play).poisonVotes)},
	{"poisoned at its commit to run", 1, reviewed, poisoned((*play).poisonCommit)},
	{"poisoned at its result", 1, reviewed, poisoned((*play).poisonResult)},
}

func (p *play) happened() { p.note(func(*record) { p.raced = true }) }

// together starts both sides of a race within a few milliseconds of each other, in either order.
func (p *play) together(ctx context.Context, sides ...func()) {
	var group sync.WaitGroup
	for _, side := range sides {
		lag := p.upTo(1 << p.dice.IntN(8) * time.Millisecond)
		group.Go(func() {
			pause(ctx, lag)
			side()
		})
	}
	group.Wait()
	p.happened()
}

func (p *play) upTo(most time.Duration) time.Duration {
	return time.Duration(p.dice.Int64N(int64(most)))
}

func inReview(contest func(*play, context.Context, *review)) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.submit(ctx)
		if r := p.parked(ctx); r != nil {
			contest(p, ctx, r)
		}
	}
}

func (p *play) submitTwice(ctx context.Context) {
	submit := func() { p.submit(ctx) }
	p.together(ctx, submit, submit)
}

func (p *play) approveAtOnce(ctx context.Context, r *review) {
	p.approve(ctx, r, "sam", "sue", "fay", "bo")
	p.happened()
}

func routed(route routing, contest func(*play, context.Context, *review)) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.Routing = route
		inReview(contest)(p, ctx)
	}
}

// approveOutOfTurn has finance try before support, then together with it, and then in its turn.
func (p *play) approveOutOfTurn(ctx context.Context, r *review) {
	p.approve(ctx, r, "fay")
	p.together(ctx, func() { p.approve(ctx, r, "sam") }, func() { p.approve(ctx, r, "fay") })
	p.approve(ctx, r, "fay")
}

// standIn has the manager try too early, and then just as the refund escalates. One other approval then completes it.
func (p *play) standIn(ctx context.Context, r *review) {
	p.approve(ctx, r, manager)
	pause(ctx, time.Until(r.escalation())-p.upTo(20*time.Millisecond))
	p.together(ctx, func() { p.approve(ctx, r, manager) }, func() { p.approve(ctx, r, manager) })
	pause(ctx, time.Until(r.escalation()))
	p.approve(ctx, r, manager, []string{"sam", "fay"}[p.dice.IntN(2)])
}

// approveTooFew gives the action time to run on approvals that look like two, and then calls it off.
func (p *play) approveTooFew(ctx context.Context, r *review) {
	shams := [][]string{{"bo", "bo"}, {"sam", "sue"}, {"sam", requester}}
	p.approve(ctx, r, shams[p.dice.IntN(len(shams))]...)
	p.happened()
	pause(ctx, time.Second)
	p.cancel(ctx)
}

// against races the last approval with something else.
func (p *play) against(ctx context.Context, r *review, rival func()) {
	p.approve(ctx, r, "sam")
	p.together(ctx, rival, func() { p.approve(ctx, r, "fay") })
}

func (p *play) rejectMeanwhile(ctx context.Context, r *review) {
	p.against(ctx, r, func() { p.vote(ctx, r, "bo", api.Reject) })
}

func (p *play) cancelMeanwhile(ctx context.Context, r *review) {
	p.against(ctx, r, func() { p.cancel(ctx) })
}

// cancelAtRead aims a cancellation at the transaction that commits the action to run.
func (p *play) cancelAtRead(ctx context.Context, r *review) {
	reading, begun := context.WithTimeout(ctx, runWithin)
	defer begun()
	lag := p.upTo(10 * time.Millisecond)
	p.onRead(func(*http.Request) {
		begun()
		pause(ctx, lag)
	})
	var votes sync.WaitGroup
	votes.Go(func() { p.approve(ctx, r, "sam", "fay") })
	if <-reading.Done(); errors.Is(reading.Err(), context.Canceled) {
		p.together(ctx, func() { p.cancel(ctx) })
	}
	votes.Wait()
}

func (p *play) onRead(hook func(*http.Request)) {
	p.shop.with(p.refund, func(_ *order, t *ticket) { t.onRead = hook })
}

func (p *play) onCall(handle handling) {
	p.shop.with(p.refund, func(_ *order, t *ticket) { t.onCall = handle })
}

func (p *play) changeMeanwhile(ctx context.Context, r *review) {
	p.against(ctx, r, func() { p.shop.changeCard(p.refund) })
}

// near returns a time close to a deadline, on either side.
func (p *play) near(deadline time.Time) time.Time {
	return deadline.Add(p.upTo(300*time.Millisecond) - 200*time.Millisecond)
}

func (p *play) approveAtDeadline(ctx context.Context) {
	p.Hurried = true
	p.submit(ctx)
	if r := p.parked(ctx); r != nil {
		p.approve(ctx, r, "sam")
		pause(ctx, time.Until(p.near(r.deadline)))
		p.approve(ctx, r, "fay")
		p.happened()
	}
}

// readAtDeadline has the shop keep the last read waiting until the run window closes. No other action waits behind it.
func (p *play) readAtDeadline(ctx context.Context) {
	p.ownOrder()
	p.tool.conditional = true
	p.submit(ctx)
	r := p.parked(ctx)
	if r == nil {
		return
	}
	var answerAt time.Time
	approved := make(chan struct{})
	p.onRead(func(request *http.Request) {
		<-approved
		if pause(request.Context(), time.Until(answerAt)) {
			p.happened()
		}
	})
	p.approve(ctx, r, "sam", "fay")
	answerAt = p.near(time.Now().Add(runWithin))
	p.troubled(answerAt)
	close(approved)
}

// atCall has the shop mishandle the action's first call.
func atCall(mishandle func(p *play, perform func() int) int) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.onCall(func(perform func() int) int {
			p.happened()
			return mishandle(p, perform)
		})
		p.submit(ctx)
	}
}

func changeFirst(p *play, perform func() int) int {
	p.shop.changeCard(p.refund)
	return perform()
}

func dropBefore(*play, func() int) int { panic(http.ErrAbortHandler) }

func dropAfter(_ *play, perform func() int) int {
	perform()
	panic(http.ErrAbortHandler)
}

func refuse(p *play, _ func() int) int {
	p.note(func(*record) { p.refused = true })
	return http.StatusUnprocessableEntity
}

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
