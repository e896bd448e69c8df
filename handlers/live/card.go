package live

import (
	"context"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

// maxCardQuiet is how long a card goes unread if nothing touches it.
const maxCardQuiet = 5 * time.Minute

// cardWatch keeps one page's card up to date, or else its run or its first steps. A card takes a dozen queries and is its reader's
// alone, so it is read only when a change touches it, and beside the queue rather than before it.
type cardWatch struct {
	// The hub sets outdated if a poll's changes touch the ties. Those are nil while they are being read.
	outdated atomic.Bool
	ties     atomic.Pointer[inbox.Ties]
	// open is the id of the page's action, once its reader has been found to see it. The hub reads it.
	open atomic.Pointer[string]

	// reading is not nil while a read is under way, and gets its result.
	reading chan cardReading
	due     time.Time
	// unsent goes with the next update.
	unsent *Fragment
}

// cardReading is a card as it was read for a screen. HTML is empty if the screen has that version, or may not see the card.
type cardReading struct {
	screen        Screen
	version, html string
	goodFor       time.Duration
	// hidden is true if the reader may not see it, or may no longer.
	hidden bool
	err    error
}

func (w *cardWatch) notice(changes inbox.Changes) {
	var ties inbox.Ties
	if known := w.ties.Load(); known != nil {
		ties = *known
	}
	if changes.Touch(ties) {
		w.outdated.Store(true)
	}
}

// forget has the card read afresh, for a page that has fetched one itself.
func (w *cardWatch) forget() { w.due, w.unsent = time.Time{}, nil }

// checkCard starts a read if one is needed.
func (f *feed) checkCard(ctx context.Context) {
	w := &f.card
	if !f.screen.hasContent() || w.reading != nil || (!w.outdated.Load() && time.Now().Before(w.due)) {
		return
	}
	result, shown := make(chan cardReading, 1), *f.screen
	w.reading = result
	f.sockets.Go(func() {
		select {
		case f.cardTurns <- struct{}{}:
			defer func() { <-f.cardTurns }()
			reading := cardReading{screen: shown, version: shown.CardVersion, goodFor: maxCardQuiet}
			reading.err = f.read(ctx, &reading)
			result <- reading
		case <-ctx.Done():
		}
	})
}

func (f *feed) read(ctx context.Context, reading *cardReading) error {
	f.card.ties.Store(nil)
	f.card.outdated.Store(false)
	// The turn may have come long after the poll that checked the session.
	caller, err := f.Directory.Session(ctx, f.session)
	if err != nil {
		return err
	}
	read := f.readCard
	if reading.screen.Run != "" {
		read = f.readRun
	} else if reading.screen.Card == "" {
		read = f.readFirstSteps
	}
	if err = read(ctx, caller, reading); api.ProblemCodeOf(err) == api.ProblemNotFound {
		f.card.ties.Store(&inbox.Ties{reading.screen.Card, reading.screen.Run})
		reading.hidden, err = true, nil
	}
	return err
}

func (f *feed) readCard(ctx context.Context, caller auth.Caller, reading *cardReading) error {
	card, err := f.Inbox.Card(ctx, caller, reading.screen.Card)
	if err != nil {
		return err
	}
	ties, err := f.Inbox.Ties(ctx, card)
	if err != nil {
		return err
	}
	f.card.ties.Store(&ties)
	if card.Action.Terms.RecentSignIn() > 0 {
		reading.goodFor = maxQuiet // A sign-in grows old without an event.
	}
	if card.Action.Status == api.StatusApproved {
		reading.goodFor = store.Recheck // What it waits behind changes without an event.
	}
	view := web.CardView{Card: card, Queue: queueOf(*reading.screen.Queue, caller)}
	if reading.version = view.Version(); reading.version == reading.screen.CardVersion {
		return nil
	}
	html, err := templ.ToGoHTML(ctx, web.Card(view))
	reading.html = string(html)
	return err
}

// takeCard keeps a reading for the next update, unless the page has moved on meanwhile.
func (f *feed) takeCard(reading cardReading) error {
	f.card.reading = nil
	if !f.screen.sameCard(reading.screen) {
		return reading.err
	}
	if reading.hidden {
		reading.version = "" // Should they see it again, they get it whole.
		f.card.open.Store(nil)
	} else if reading.err == nil && reading.screen.Card != "" && reading.screen.Run == "" {
		f.card.open.Store(&reading.screen.Card)
	}
	f.screen.CardVersion, f.card.due = reading.version, time.Now().Add(reading.goodFor)
	if reading.html != "" || reading.hidden {
		f.card.unsent = &Fragment{ID: reading.screen.Card, HTML: reading.html}
	}
	return reading.err
}

// maxPartsQuiet is short because a run's time passes, its grants expire and workers report what they lack, all without an event.
const maxPartsQuiet = 5 * time.Second

// readRun is readCard for the page of a run.
func (f *feed) readRun(ctx context.Context, caller auth.Caller, reading *cardReading) error {
	page := web.FormsPage{Page: web.Page{Person: caller.Person, URL: &url.URL{RawQuery: url.Values{"cursor": {reading.screen.Cursor}}.Encode()}}}
	view, err := f.RunView(ctx, caller, reading.screen.Run, page)
	if err != nil {
		return err
	}
	f.card.ties.Store(&inbox.Ties{view.ID})
	reading.goodFor = maxPartsQuiet
	html, err := templ.ToGoHTML(ctx, web.RunParts(view))
	reading.html = string(html)
	return err
}

// readFirstSteps is readCard for the empty inbox of a new deployment. Any change may complete a step.
func (f *feed) readFirstSteps(ctx context.Context, caller auth.Caller, reading *cardReading) error {
	steps, err := f.StepsToShow(ctx, caller)
	if err != nil {
		return err
	}
	if steps != nil {
		reading.goodFor = maxPartsQuiet
	}
	html, err := templ.ToGoHTML(ctx, web.NoRows(web.InboxView{
		Page:  web.Page{Person: caller.Person, BaseURL: f.BaseURL, Demo: f.DemoBanner()},
		Queue: queueOf(*reading.screen.Queue, caller), FirstSteps: steps,
	}))
	reading.html = string(html)
	return err
}
