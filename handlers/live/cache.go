package live

import (
	"context"
	"net/url"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

// renderCache is what sockets have worked out from one desk. Each part is worked out by the
// first that needs it, for all of a person's pages and all who share their viewpoint.
type renderCache struct {
	ctx    context.Context
	desk   *inbox.Snapshot
	readAt time.Time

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
	queue  addressedQueue
	*listing
}

var noOutlook = &outlook{listing: noListing}

// addressedQueue is a queue with the query string that it was read from.
type addressedQueue struct {
	web.Queue
	address string
}

type outlookKey struct {
	personID, address string
	hasQueue          bool
}

type listingKey struct {
	viewpoint inbox.ViewKey
	tab       inbox.Tab
	address   string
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
		o := &outlook{queue: addressedQueue{queueOf(key.address, caller), key.address}, listing: noListing}
		if o.counts, err = c.countsOf(caller); err == nil && key.hasQueue {
			o.listing, err = c.listingOf(caller, o.queue)
		}
		return o, err
	})
}

func (c *renderCache) countsOf(caller auth.Caller) (inbox.Counts, error) {
	viewpoint := c.desk.ViewKey(caller, inbox.Query{Tab: inbox.TabAll})
	return c.counts.get(viewpoint, func() (inbox.Counts, error) { return c.desk.Counts(c.ctx, caller) })
}

func (c *renderCache) listingOf(caller auth.Caller, queue addressedQueue) (*listing, error) {
	return c.listings.get(listingKey{c.desk.ViewKey(caller, queue.Query), queue.Tab, queue.address}, func() (*listing, error) {
		page, err := c.desk.Inbox(c.ctx, caller, queue.Query)
		if err != nil {
			return nil, err
		}
		l := &listing{html: make(map[string]string, len(page.Items)), next: queue.NextURL(page.NextCursor)}
		for _, row := range page.Items {
			l.ids = append(l.ids, row.ID)
			if l.html[row.ID], err = c.render(row, queue); err != nil {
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

func (c *renderCache) render(row inbox.Row, queue addressedQueue) (string, error) {
	return c.markup.get(rowKey{row.ID, queue.address, row.In(queue.Tab)}, func() (string, error) {
		html, err := templ.ToGoHTML(c.ctx, web.Row(row, queue.Queue, false))
		return string(html), err
	})
}

func queueOf(address string, caller auth.Caller) web.Queue {
	values, _ := url.ParseQuery(address)
	return web.QueueOf(values, caller.Person)
}
