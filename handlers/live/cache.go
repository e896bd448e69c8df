package live

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

// renderCache is what sockets have worked out from one snapshot. Each part is worked out by the
// first that needs it, for all of a person's pages and all who share their view key.
type renderCache struct {
	ctx      context.Context
	snapshot *inbox.Snapshot
	readAt   time.Time

	outlooks  memo[outlookKey, *outlook]
	counts    memo[inbox.ViewKey, inbox.Counts]
	listings  memo[listingKey, *listing]
	revisions memo[[2]*listing, *revision]
	markup    memo[rowKey, string]
	messages  memo[newsKey, []byte]
}

// outlook is what one person sees at one address, but for its card.
type outlook struct {
	counts inbox.Counts
	queue  web.Queue
	// address is the query string that the queue was read from.
	address string
	*listing
}

var noOutlook = &outlook{listing: noListing}

type outlookKey struct {
	personID, address string
	hasQueue          bool
}

type listingKey struct {
	viewKey inbox.ViewKey
	tab     inbox.Tab
	address string
}

// rowKey is all that a row's markup depends on.
type rowKey struct {
	id, address string
	inQueue     bool
}

// outlookOf takes the query string of the page's queue, or nil if it has none.
func (c *renderCache) outlookOf(caller auth.Caller, address *string) (*outlook, error) {
	key := outlookKey{personID: caller.Person.ID, hasQueue: address != nil}
	if key.hasQueue {
		key.address = *address
	}
	return c.outlooks.get(key, func() (_ *outlook, err error) {
		o := &outlook{queue: queueOf(key.address, caller), address: key.address, listing: noListing}
		viewKey := c.snapshot.ViewKey(caller, inbox.Query{Tab: inbox.TabAll})
		o.counts, err = c.counts.get(viewKey, func() (inbox.Counts, error) { return c.snapshot.Counts(c.ctx, caller) })
		if err == nil && key.hasQueue {
			o.listing, err = c.listingOf(caller, o)
		}
		return o, err
	})
}

func (c *renderCache) listingOf(caller auth.Caller, o *outlook) (*listing, error) {
	return c.listings.get(listingKey{c.snapshot.ViewKey(caller, o.queue.Query), o.queue.Tab, o.address}, func() (*listing, error) {
		page, err := c.snapshot.Inbox(c.ctx, caller, o.queue.Query)
		if err != nil {
			return nil, err
		}
		l := &listing{html: make(map[string]string, len(page.Items)), next: o.queue.NextURL(page.NextCursor)}
		for _, row := range page.Items {
			l.ids = append(l.ids, row.ID)
			if l.html[row.ID], err = c.render(row, o); err != nil {
				return nil, err
			}
		}
		return l, nil
	})
}

func (c *renderCache) revise(from, to *listing) *revision {
	r, _ := c.revisions.get([2]*listing{from, to}, func() (*revision, error) { return to.since(from), nil })
	return r
}

func (c *renderCache) render(row inbox.Row, o *outlook) (string, error) {
	return c.markup.get(rowKey{row.ID, o.address, row.In(o.queue.Tab)}, func() (string, error) {
		html, err := templ.ToGoHTML(c.ctx, web.Row(row, o.queue, false))
		return string(html), err
	})
}

func queueOf(address string, caller auth.Caller) web.Queue {
	values, _ := url.ParseQuery(address)
	return web.QueueOf(values, caller.Person)
}

// listing is a page of a queue, rendered. Sockets share it, so it never changes.
type listing struct {
	ids  []string
	html map[string]string
	// next is the address of the next page, or empty.
	next string
}

// noListing is that of a page without a queue, and what a socket has before its first update.
var noListing = &listing{}

// revision turns one listing into another. Its parts are those of an update.
type revision struct {
	left   []string
	placed []Placement
	rows   []Fragment
}

func (l *listing) has(id string) bool { return l.html[id] != "" }

func (l *listing) since(last *listing) *revision {
	r := &revision{}
	var stayed []string
	for _, id := range last.ids {
		if l.has(id) {
			stayed = append(stayed, id)
		} else {
			r.left = append(r.left, id)
		}
	}
	for at, id := range l.ids {
		if len(stayed) > 0 && stayed[0] == id {
			stayed = stayed[1:]
		} else {
			stayed = slices.DeleteFunc(stayed, func(other string) bool { return other == id })
			r.placed = append(r.placed, Placement{ID: id, At: at})
		}
		if l.html[id] != last.html[id] {
			r.rows = append(r.rows, Fragment{ID: id, HTML: l.html[id]})
		}
	}
	return r
}

// maxMemo bounds what pages can make a memo keep by changing their address.
const maxMemo = 5000

// memo works each value out once, for all who ask at a time or later. It keeps no failure.
type memo[Key comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]*memoEntry[Value]
}

type memoEntry[Value any] struct {
	mu    sync.Mutex
	value Value
	known bool
}

func (m *memo[Key, Value]) get(key Key, work func() (Value, error)) (_ Value, err error) {
	entry := m.entry(key)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if !entry.known {
		entry.value, err = work()
		entry.known = err == nil
	}
	return entry.value, err
}

func (m *memo[Key, Value]) entry(key Key) *memoEntry[Value] {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.entries[key]
	if entry == nil {
		if m.entries == nil || len(m.entries) >= maxMemo {
			m.entries = map[Key]*memoEntry[Value]{}
		}
		entry = &memoEntry[Value]{}
		m.entries[key] = entry
	}
	return entry
}
