// Package pace keeps the requests to one service within its rate, and holds them back while it has asked for a pause.
//
// A request takes a slot, which comes free again one period after the request was sent. Slots can be reserved
// ahead, so that requests which must follow each other closely never wait in between.
package pace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/policy/calls"
)

// Rank is a place in the line. A higher one goes first.
type Rank int

// The ranks.
const (
	// Unapproved is an action that is still to be authorized.
	Unapproved Rank = iota
	// Allowed is an action that may run, and that no one was asked about.
	Allowed
	// Reviewed is an action that people have approved.
	Reviewed
	// UnderWay is work that has begun. It may hold slots that others wait for.
	UnderWay
)

const (
	// Patience is the longest wait in a line.
	Patience = 30 * time.Second
	// maxPause keeps one mistaken Retry-After from stopping a service for days.
	maxPause = time.Hour
)

// Busy says that there is no room soon enough.
type Busy struct {
	// Paused is true if the service asked for the wait.
	Paused bool
	Wait   time.Duration
}

func (b *Busy) Error() string {
	if b.Paused {
		return "has asked for a pause"
	}
	return "has no room within its rate"
}

// Line is those who wait for one service. The zero Line has no limit.
type Line struct {
	mu   sync.Mutex
	rate calls.Rate
	// sent holds when each request of the last period went, in order.
	sent     []time.Time
	reserved int
	// Nothing goes before pausedUntil, and nothing below Reviewed before keptUntil.
	pausedUntil, keptUntil time.Time

	waiting []*Claim
	// changed is closed when those who wait should look again.
	changed chan struct{}
}

// Claim asks for slots.
type Claim struct {
	Rank Rank
	// Slots is how many more it wants, and Held how many it has. One that
	// wants more than the rate has gets them once all are free, and later ones wait the longer.
	Slots, Held int
	// Patience is how long it may wait.
	Patience time.Duration
}

// SetRate applies to those who wait already, too.
func (l *Line) SetRate(rate calls.Rate) { l.change(func() { l.rate = rate }) }

// Count returns the most requests in a period, or zero for no limit.
func (l *Line) Count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rate.Count
}

// Pause holds every request back for as long as the service has asked.
func (l *Line) Pause(length time.Duration) {
	l.change(func() { l.pausedUntil = later(l.pausedUntil, time.Now().Add(min(length, maxPause))) })
}

// Reserve waits for the slots, each of which must then be used or released. Its error is a *Busy, or the context's.
func (l *Line) Reserve(ctx context.Context, claim Claim) error {
	deadline := time.Now().Add(claim.Patience)
	if end, bounded := ctx.Deadline(); bounded && end.Before(deadline) {
		deadline = end
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	place := len(l.waiting)
	for place > 0 && l.waiting[place-1].Rank < claim.Rank {
		place--
	}
	l.waiting = slices.Insert(l.waiting, place, &claim)
	defer func() {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *Claim) bool { return other == &claim })
		l.wake()
	}()
	for {
		now := time.Now()
		l.forget(now)
		at, known := l.roomAt(claim, l.reserved-claim.Held)
		first := known && l.waiting[0] == &claim
		if first && !at.After(now) {
			l.reserved += claim.Slots
			return nil
		}
		// Others may yet release what they have reserved.
		if soonest, _ := l.roomAt(claim, 0); soonest.After(deadline) || !now.Before(deadline) {
			return l.turnAway(claim, now, soonest)
		}
		if !first || at.After(deadline) {
			at = deadline
		}
		l.sleep(ctx, at)
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
	}
}

// roomAt returns when a claim fits beside the slots that others have reserved. That is not known if it needs some of those.
func (l *Line) roomAt(claim Claim, others int) (at time.Time, known bool) {
	at = l.pausedUntil
	if claim.Rank < Reviewed {
		at = later(at, l.keptUntil)
	}
	lacking := len(l.sent) + others + min(claim.Held+claim.Slots, l.rate.Count) - l.rate.Count
	switch {
	case l.rate.Count == 0 || lacking <= 0:
		return at, true
	case lacking > len(l.sent):
		return at, false
	}
	return later(at, l.sent[lacking-1].Add(l.rate.Period)), true
}

func (l *Line) turnAway(claim Claim, now, soonest time.Time) error {
	wait := max(soonest.Sub(now), time.Second)
	if claim.Rank == Reviewed {
		// Otherwise lower ranks could take each slot that comes free before it is back.
		l.keptUntil = later(l.keptUntil, now.Add(wait+Patience))
	}
	return &Busy{Paused: l.pausedUntil.After(now), Wait: wait}
}

// Use spends a reserved slot on a request that goes now. If a pause has begun since, it releases the slot and returns a *Busy.
func (l *Line) Use() (err error) {
	l.change(func() {
		now := time.Now()
		l.reserved--
		l.forget(now)
		switch n := len(l.sent); {
		case l.pausedUntil.After(now):
			err = &Busy{Paused: true, Wait: l.pausedUntil.Sub(now)}
		case l.rate.Count == 0:
		case n >= l.rate.Count:
			// It counts from when there would have been room for it.
			l.sent = append(l.sent, later(l.sent[n-1], l.sent[n-l.rate.Count].Add(l.rate.Period)))
		case n > 0:
			l.sent = append(l.sent, later(l.sent[n-1], now))
		default:
			l.sent = append(l.sent, now)
		}
	})
	return err
}

// Release gives back reserved slots that will not be used.
func (l *Line) Release(slots int) { l.change(func() { l.reserved -= slots }) }

func (l *Line) forget(now time.Time) {
	for len(l.sent) > 0 && !l.sent[0].Add(l.rate.Period).After(now) {
		l.sent = l.sent[1:]
	}
}

func (l *Line) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	l.wake()
}

func (l *Line) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// sleep lets go of the lock until the given time, or a change.
func (l *Line) sleep(ctx context.Context, until time.Time) {
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed := l.changed
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-changed:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
