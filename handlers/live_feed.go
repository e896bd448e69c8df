package handlers

import (
	"bytes"
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/web"
)

const (
	maxShownRows = 10 * approvals.InboxPageSize
	// maxQuiet is how long a feed trusts that nothing has happened.
	maxQuiet = 30 * time.Second
)

// screen is what a page says that it shows. It sends one on connecting and whenever that changes.
type screen struct {
	// Queue is the inbox's query string, or nil on a page without one.
	Queue *string  `json:"queue"`
	Rows  []string `json:"rows"`
	// Card is an action's id, and CardVersion the state in which it is shown.
	Card        string `json:"card"`
	CardVersion string `json:"cardVersion"`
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

type fragment struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}

// feed works out the updates for one socket.
type feed struct {
	*Server
	session string
	screen  *screen

	sent     []byte
	progress int64
	noWorker bool
	lookedAt time.Time
}

// updateIfBehind is the cheap check for lost wake-ups, and for sessions that have lapsed or that another process has ended.
func (f *feed) updateIfBehind(ctx context.Context) ([]byte, error) {
	if _, err := f.Directory.Session(ctx, f.session); err != nil {
		return nil, err
	}
	progress, err := f.Actions.Progress(ctx)
	if err != nil {
		return nil, err
	}
	// Workers come and go without an event.
	noWorker, err := f.lacksWorker(ctx)
	if err != nil || (progress == f.progress && noWorker == f.noWorker && time.Since(f.lookedAt) < maxQuiet) {
		return nil, err
	}
	f.progress = progress
	return f.update(ctx)
}

// update returns the next message, or nil if the page is up to date.
// It checks the session each time, so a person who was disabled learns nothing more.
func (f *feed) update(ctx context.Context) ([]byte, error) {
	caller, err := f.Directory.Session(ctx, f.session)
	if err != nil || f.screen == nil {
		return nil, err
	}
	f.lookedAt = time.Now()
	counts, err := f.Actions.Counts(ctx, caller)
	if err != nil {
		return nil, err
	}
	if f.noWorker, err = f.lacksWorker(ctx); err != nil {
		return nil, err
	}
	u := update{Counts: counts.ByTab(), NoWorker: f.noWorker}
	if f.screen.Queue != nil {
		query, _ := url.ParseQuery(*f.screen.Queue)
		queue := web.QueueOf(query, caller.Person)
		if err := f.addRows(ctx, caller, queue, &u); err != nil {
			return nil, err
		}
		if err := f.addCard(ctx, caller, queue, &u); err != nil {
			return nil, err
		}
	}
	message := canon.Marshal(u)
	if bytes.Equal(message, f.sent) {
		return nil, nil
	}
	f.sent = message
	return message, nil
}

func (f *feed) addRows(ctx context.Context, caller auth.Caller, queue web.Queue, u *update) error {
	page, err := f.Actions.Inbox(ctx, caller, queue.InboxQuery)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(f.screen.Rows[:min(len(f.screen.Rows), maxShownRows)]), func(id string) bool {
		return slices.ContainsFunc(page.Items, func(row approvals.Row) bool { return row.ID == id })
	})
	departed, err := f.Actions.Rows(ctx, caller, missing)
	if err != nil {
		return err
	}
	u.Next = queue.NextURL(page.NextCursor)
	if u.Listed, err = renderRows(ctx, page.Items, queue); err != nil {
		return err
	}
	u.Departed, err = renderRows(ctx, departed, queue)
	return err
}

func (f *feed) addCard(ctx context.Context, caller auth.Caller, queue web.Queue, u *update) error {
	card, err := f.Actions.Card(ctx, caller, f.screen.Card)
	if api.ProblemCodeOf(err) == api.ProblemNotFound {
		return nil
	}
	view := web.CardView{Card: card, Queue: queue}
	if err != nil || view.Version() == f.screen.CardVersion {
		return err
	}
	html, err := templ.ToGoHTML(ctx, web.Card(view))
	f.screen.CardVersion, u.Card = view.Version(), &fragment{ID: card.Action.ID, HTML: string(html)}
	return err
}

func renderRows(ctx context.Context, rows []approvals.Row, queue web.Queue) ([]fragment, error) {
	fragments := make([]fragment, len(rows))
	for i, row := range rows {
		html, err := templ.ToGoHTML(ctx, web.Row(row, queue, false))
		if err != nil {
			return nil, err
		}
		fragments[i] = fragment{ID: row.ID, HTML: string(html)}
	}
	return fragments, nil
}
