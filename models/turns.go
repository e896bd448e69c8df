package models

import (
	"context"
	"slices"
	"sync"
)

type partyKey struct{}

// AsParty names whose work the writes under a context are. It grants nothing: parties only take turns when writes have to wait.
func AsParty(ctx context.Context, party string) context.Context {
	return context.WithValue(ctx, partyKey{}, party)
}

// turns bounds the writes under way, and serves the parties that wait in rotation.
// The pool would pick a waiter at random, and so serve each party by the size of its crowd.
type turns struct {
	mu   sync.Mutex
	free int
	// rotation lists the keys of waiting.
	rotation []string
	waiting  map[string][]chan struct{}
}

func newTurns(atOnce int) *turns { return &turns{free: atOnce, waiting: map[string][]chan struct{}{}} }

// take waits for a turn. Unless it fails, pass must follow.
func (t *turns) take(ctx context.Context) error {
	party, _ := ctx.Value(partyKey{}).(string)
	turn := t.join(party)
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
		t.leave(party, turn)
		return ctx.Err()
	}
}

func (t *turns) join(party string) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	turn := make(chan struct{})
	if len(t.waiting[party]) == 0 {
		t.rotation = append(t.rotation, party)
	}
	t.waiting[party] = append(t.waiting[party], turn)
	t.serve()
	return turn
}

// leave gives up a place in line, or the turn if that has just come.
func (t *turns) leave(party string, turn chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch at := slices.Index(t.waiting[party], turn); {
	case at < 0:
		t.free++
		t.serve()
	case len(t.waiting[party]) > 1:
		t.waiting[party] = slices.Delete(t.waiting[party], at, at+1)
	default:
		delete(t.waiting, party)
		t.rotation = slices.DeleteFunc(t.rotation, func(other string) bool { return other == party })
	}
}

func (t *turns) pass() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.free++
	t.serve()
}

func (t *turns) serve() {
	for ; t.free > 0 && len(t.rotation) > 0; t.free-- {
		party := t.rotation[0]
		line := t.waiting[party]
		close(line[0])
		if t.rotation = t.rotation[1:]; len(line) > 1 {
			t.rotation, t.waiting[party] = append(t.rotation, party), line[1:]
		} else {
			delete(t.waiting, party)
		}
	}
}
