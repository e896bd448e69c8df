package models

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// turnsInCompany is how many writes a party may have under way while another is active. Rotation alone would
	// let a flood fill the processors, and every query of the others would then wait for one.
	turnsInCompany = 2
	// activeFor is how long after asking for a turn a party counts as active.
	activeFor = time.Second
)

type partyKey struct{}

// AsParty names whose work the writes under a context are. It grants nothing: parties only take turns when writes have to wait.
func AsParty(ctx context.Context, party string) context.Context {
	return context.WithValue(ctx, partyKey{}, party)
}

// turns bounds the writes under way, and serves the parties that wait in rotation.
// The pool would pick a waiter at random, and so serve each party by the size of its crowd.
// Writes of no party, such as votes and chores, rotate as one. They are not held back, and hold no one back.
type turns struct {
	mu   sync.Mutex
	free int
	held map[string]int
	// rotation lists the keys of waiting.
	rotation []string
	waiting  map[string][]chan struct{}

	// latest is the party that asked last, at latestAt. Until companyUntil, another one is active too.
	latest                 string
	latestAt, companyUntil time.Time
}

func newTurns(atOnce int) *turns {
	return &turns{free: atOnce, held: map[string]int{}, waiting: map[string][]chan struct{}{}}
}

// take waits for a turn. Unless it fails, pass must follow.
func (t *turns) take(ctx context.Context) (pass func(), err error) {
	party, _ := ctx.Value(partyKey{}).(string)
	turn := t.join(party, time.Now())
	select {
	case <-turn:
		return func() { t.leave(party, turn, time.Now()) }, nil
	case <-ctx.Done():
		t.leave(party, turn, time.Now())
		return nil, ctx.Err()
	}
}

func (t *turns) join(party string, now time.Time) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if party != "" {
		if party != t.latest {
			t.companyUntil = t.latestAt.Add(activeFor)
		}
		t.latest, t.latestAt = party, now
	}
	turn := make(chan struct{})
	if len(t.waiting[party]) == 0 {
		t.rotation = append(t.rotation, party)
	}
	t.waiting[party] = append(t.waiting[party], turn)
	t.serve(now)
	return turn
}

// leave gives up a place in line, or the turn if that has come.
func (t *turns) leave(party string, turn chan struct{}, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch at := slices.Index(t.waiting[party], turn); {
	case at < 0:
		t.free++
		if t.held[party]--; t.held[party] == 0 {
			delete(t.held, party)
		}
		t.serve(now)
	case len(t.waiting[party]) > 1:
		t.waiting[party] = slices.Delete(t.waiting[party], at, at+1)
	default:
		delete(t.waiting, party)
		t.rotation = slices.DeleteFunc(t.rotation, func(other string) bool { return other == party })
	}
}

// serve skips only a party that holds turns, so it is called again before that one could starve.
func (t *turns) serve(now time.Time) {
	hasRoom := func(party string) bool {
		return party == "" || t.held[party] < turnsInCompany || !now.Before(t.companyUntil)
	}
	for t.free > 0 {
		at := slices.IndexFunc(t.rotation, hasRoom)
		if at < 0 {
			return
		}
		party := t.rotation[at]
		line := t.waiting[party]
		close(line[0])
		t.free--
		t.held[party]++
		if t.rotation = slices.Delete(t.rotation, at, at+1); len(line) > 1 {
			t.rotation, t.waiting[party] = append(t.rotation, party), line[1:]
		} else {
			delete(t.waiting, party)
		}
	}
}
