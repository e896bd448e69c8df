package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/policy/calls"
)

// All waiting for a service, whether for its rate or for a token, is done before an action is checked. The check's
// reads and the call then go without a pause between them. A call never waits for room: without it, it is not sent.

// turn is what one check of an action has reserved at each service.
type turn struct {
	began  time.Time
	rank   pace.Rank
	shares map[string]*share
	// callErr is why the call cannot be sent, if that is known already.
	callErr error
	// mu guards the shares' counts.
	mu sync.Mutex
}

// share is the slots that are left for reads and for the call, or else why there are none.
type share struct {
	line        *pace.Line
	reads, call int
	err         error
}

type (
	turnKey    struct{}
	callingKey struct{}
)

// AwaitTurn waits until each service has room for what an action needs, and has given a token. Requests that are made with
// the returned context use that room, or fail at once with the reason why there was none. end gives back what is left.
func (e *Executor) AwaitTurn(ctx context.Context, rank pace.Rank, needs []calls.Need) (_ context.Context, end func()) {
	t := &turn{began: time.Now(), rank: rank, shares: map[string]*share{}}
	for _, need := range needs {
		s := &share{line: e.services.lineOf(need.Service.Name), reads: need.Reads, call: need.Call}
		if most := s.line.Count(); most > 0 {
			s.reads = min(s.reads, max(most-s.call, 1))
		}
		err := s.line.Reserve(ctx, pace.Claim{Rank: rank, Slots: s.reads + s.call, Patience: pace.Patience})
		if err != nil {
			s.reads, s.call, s.err = 0, 0, heldBack(need.Service, err)
		}
		t.shares[need.Service.Name] = s
	}
	// Tokens come last, so that none grows old in a line.
	for _, need := range needs {
		s := t.shares[need.Service.Name]
		if s.err == nil {
			s.err = e.prepareToken(ctx, need.Service)
		}
		if need.Call > 0 {
			t.callErr = s.err
		}
	}
	return context.WithValue(ctx, turnKey{}, t), func() { t.release(true) }
}

// turnOf gives a request that is part of no check, such as a look-up, a turn with nothing reserved.
func turnOf(ctx context.Context) *turn {
	if t, ok := ctx.Value(turnKey{}).(*turn); ok {
		return t
	}
	return &turn{began: time.Now(), rank: pace.Reviewed}
}

// release gives back the slots for reads, and perhaps those for the call too.
func (t *turn) release(all bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.shares {
		s.line.Release(s.reads)
		s.reads = 0
		if all {
			s.line.Release(s.call)
			s.call = 0
		}
	}
}

// beginCall returns the context for a call's requests, which never wait for room.
func beginCall(ctx context.Context) context.Context {
	turnOf(ctx).release(false)
	return context.WithValue(ctx, callingKey{}, true)
}

// prepared reports whether AwaitTurn has seen to a service, and returns what it found in the way.
func (t *turn) prepared(service string) (bool, error) {
	if s := t.shares[service]; s != nil {
		return true, s.err
	}
	return false, nil
}

// take spends a slot on a request that is about to go. A read for which none is reserved waits for one.
func (t *turn) take(ctx context.Context, service *calls.Service, line *pace.Line) error {
	var err error
	claim := t.claim(service.Name, ctx.Value(callingKey{}) != nil)
	if claim.Slots > 0 {
		err = line.Reserve(ctx, claim)
	}
	if err == nil {
		err = line.Use()
	}
	return heldBack(service, err)
}

// claim takes a slot out of the turn's share, or else says what to ask of the line.
func (t *turn) claim(service string, calling bool) pace.Claim {
	t.mu.Lock()
	defer t.mu.Unlock()
	claim := pace.Claim{Rank: t.rank, Slots: 1, Patience: pace.Patience}
	if calling {
		claim.Patience = 0
	}
	switch s := t.shares[service]; {
	case s == nil:
	case calling && s.call > 0:
		s.call--
		claim.Slots = 0
	case !calling && s.reads > 0:
		s.reads--
		claim.Slots = 0
	default:
		claim.Rank, claim.Held = pace.UnderWay, s.call
	}
	return claim
}

// heldBack words a line's error, which may be nil.
func heldBack(service *calls.Service, err error) error {
	if busy, ok := errors.AsType[*pace.Busy](err); ok {
		return &unsentError{cause: fmt.Sprintf("the service %s %v", service.Name, busy), retryAfter: busy.Wait}
	}
	if err != nil {
		return setupError("the worker stopped waiting for the service " + service.Name)
	}
	return nil
}
