package handlers

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
)

const maxShownRows = 10 * approvals.InboxPageSize

var errSignedOut = api.Problemf(api.ProblemUnauthenticated, "The session has ended.")

// screen is what a page says that it shows. It sends one on connecting and whenever that changes.
type screen struct {
	// Queue is the inbox's query string, or nil on a page without one.
	Queue *string  `json:"queue"`
	Rows  []string `json:"rows"`
	// Card is an action's id, and CardVersion the state in which it is shown.
	Card        string `json:"card"`
	CardVersion string `json:"cardVersion"`
}

func (s *screen) sameCard(other screen) bool {
	return s != nil && s.Card == other.Card && s.CardVersion == other.CardVersion
}

// update is the server's state for a screen.
type update struct {
	Counts   map[approvals.Tab]int `json:"counts"`
	NoWorker bool                  `json:"noWorker,omitzero"`
	// Listed holds the queue's page, in order, and Departed the rows on screen that have left it.
	Listed   []fragment `json:"listed"`
	Departed []fragment `json:"departed"`
	Next     string     `json:"next"`
	// Card is left out if the screen already has it.
	Card *fragment `json:"card,omitzero"`
}

func (u *update) equal(other *update) bool {
	return other != nil && maps.Equal(u.Counts, other.Counts) && u.NoWorker == other.NoWorker && u.Next == other.Next &&
		slices.Equal(u.Listed, other.Listed) && slices.Equal(u.Departed, other.Departed)
}

type fragment struct {
	ID string `json:"id"`
	// HTML is left out of a row that is as it was in the socket's last update.
	HTML string `json:"html,omitzero"`
}

// feed works out the updates for one socket.
type feed struct {
	*Server
	session string

	// The hub stores each round in latest, and then signals on offered.
	latest  atomic.Pointer[round]
	offered chan struct{}

	screen *screen
	// awaited is the first round that is no older than the screen.
	awaited    int
	card       cardWatch
	unsentCard *fragment
	sent       *update
	// basis is when the desk was read that sent is known to agree with, for this screen.
	basis time.Time
}

func (f *feed) offer(r *round) {
	f.card.notice(r.changes)
	f.latest.Store(r)
	signal(f.offered)
}

// show takes note of a new screen.
func (f *feed) show(next screen) {
	if !f.screen.sameCard(next) {
		f.card.due, f.unsentCard = time.Time{}, nil
	}
	next.Rows = next.Rows[:min(len(next.Rows), maxShownRows)]
	f.screen, f.awaited, f.basis = &next, f.hub.ask(), time.Time{}
}

// update returns the next message, or nil if the page is up to date.
// Each round checks the session anew, so a person who was disabled learns nothing more.
func (f *feed) update() ([]byte, error) {
	r := f.latest.Load()
	if r == nil {
		return nil, nil
	}
	caller, signedIn := r.callers[f.session]
	switch {
	case r.err != nil:
		return nil, r.err
	case !signedIn:
		return nil, errSignedOut
	case f.screen == nil || r.number < f.awaited:
		return nil, nil
	case f.basis.Equal(r.readAt) && f.sent.NoWorker == r.noWorker && f.unsentCard == nil:
		return nil, nil
	}
	f.basis = r.readAt
	u, err := r.updateFor(caller, *f.screen)
	if err != nil || (u.equal(f.sent) && f.unsentCard == nil) {
		return nil, err
	}
	message := *u
	if f.sent != nil {
		known := slices.Concat(f.sent.Listed, f.sent.Departed)
		message.Listed, message.Departed = abridged(u.Listed, known), abridged(u.Departed, known)
	}
	f.sent, message.Card, f.unsentCard = u, f.unsentCard, nil
	return json.Marshal(message, jsontext.AllowInvalidUTF8(true))
}

func (r *round) updateFor(caller auth.Caller, shown screen) (*update, error) {
	counts, err := r.countsOf(caller)
	u := &update{Counts: counts.ByTab(), NoWorker: r.noWorker}
	if err != nil || shown.Queue == nil {
		return u, err
	}
	listed, err := r.listingOf(caller, *shown.Queue)
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(slices.Clone(shown.Rows), func(id string) bool { return listed.has[id] })
	u.Listed, u.Next = listed.rows, listed.next
	u.Departed, err = r.rowsOf(caller, *shown.Queue, missing)
	return u, err
}

func abridged(rows, known []fragment) []fragment {
	rows = slices.Clone(rows)
	for i := range rows {
		if slices.Contains(known, rows[i]) {
			rows[i].HTML = ""
		}
	}
	return rows
}
