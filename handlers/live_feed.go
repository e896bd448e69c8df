package handlers

import (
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
	counts   approvals.Counts
	noWorker bool
	// listed is the queue's page, and departed holds the rows on screen that have left it.
	listed   *listing
	departed []fragment
}

func (u *update) equal(other *update) bool {
	return other != nil && u.counts == other.counts && u.noWorker == other.noWorker &&
		u.listed.content == other.listed.content && slices.Equal(u.departed, other.departed)
}

// message encodes the update for a page that has the last one, or none. The card is nil if the page already has it.
func (u *update) message(last *update, card *fragment) ([]byte, error) {
	if last == nil {
		last = &update{listed: noListing}
	}
	listed, err := u.listed.after(last.listed)
	if err != nil {
		return nil, err
	}
	rest, err := json.Marshal(struct {
		Counts   map[approvals.Tab]int `json:"counts"`
		NoWorker bool                  `json:"noWorker,omitzero"`
		Departed []fragment            `json:"departed"`
		Next     string                `json:"next"`
		Card     *fragment             `json:"card,omitzero"`
	}{
		u.counts.ByTab(), u.noWorker,
		abridged(u.departed, func(row fragment) bool { return slices.Contains(last.departed, row) }), u.listed.next, card,
	}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	// Marshal would check the shared part again for every socket.
	return slices.Concat([]byte(`{"listed":`), listed, []byte(","), rest[1:]), nil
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
	case f.basis.Equal(r.readAt) && f.sent.noWorker == r.noWorker && f.unsentCard == nil:
		return nil, nil
	}
	f.basis = r.readAt
	u, err := r.updateFor(caller, *f.screen)
	if err != nil || (u.equal(f.sent) && f.unsentCard == nil) {
		return nil, err
	}
	last, card := f.sent, f.unsentCard
	f.sent, f.unsentCard = u, nil
	return u.message(last, card)
}

func (r *round) updateFor(caller auth.Caller, shown screen) (_ *update, err error) {
	u := &update{noWorker: r.noWorker, listed: noListing}
	if u.counts, err = r.countsOf(caller); err != nil || shown.Queue == nil {
		return u, err
	}
	if u.listed, err = r.listingOf(caller, *shown.Queue); err != nil {
		return nil, err
	}
	u.departed, err = r.departed(caller, shown, u.listed)
	return u, err
}
