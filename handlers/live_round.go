package handlers

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

// round is one look at the database, for every socket.
type round struct {
	number int
	// err ends every socket. Their pages connect again.
	err error
	// callers holds the sessions that were valid, by their secrets.
	callers  map[string]auth.Caller
	noWorker bool
	changes  approvals.Changes
	// shared is the last round's if nothing has happened to the queues since.
	*shared
}

// shared is what sockets have worked out from one desk. Who sees what is decided
// for each person; only the markup of rows that they may see is shared between people.
type shared struct {
	ctx    context.Context
	desk   *approvals.Desk
	readAt time.Time

	counts memo[string, approvals.Counts]
	// listings and departures are by person, and alike by the rows that a listing holds.
	listings   memo[personQuery, *listing]
	departures memo[departureKey, []fragment]
	alike      memo[string, *listing]
	markup     memo[rowKey, string]
}

type personQuery struct{ personID, query string }

type departureKey struct {
	personQuery
	ids string
}

// rowKey is all that a row's markup depends on.
type rowKey struct {
	id, query string
	inQueue   bool
}

func (s *Server) readRound(ctx context.Context, last *round, feeds []*feed) *round {
	r, sessions := &round{}, make([]string, len(feeds))
	for i, f := range feeds {
		sessions[i] = f.session
	}
	if r.changes, r.err = s.Actions.ChangesSince(ctx, last.changes); r.err != nil {
		return &round{err: r.err}
	}
	if r.callers, r.err = s.Directory.Sessions(ctx, sessions); r.err != nil {
		return r
	}
	if r.noWorker, r.err = s.lacksWorker(ctx); r.err != nil {
		return r
	}
	if r.shared = last.shared; r.shared == nil || r.changes.TouchQueues() || time.Since(r.readAt) > maxQuiet {
		desk, err := s.Actions.Desk(ctx)
		if err != nil {
			return &round{err: err}
		}
		r.shared = &shared{ctx: ctx, desk: desk, readAt: time.Now()}
	}
	return r
}

func (s *shared) countsOf(caller auth.Caller) (approvals.Counts, error) {
	return s.counts.get(caller.Person.ID, func() (approvals.Counts, error) { return s.desk.Counts(s.ctx, caller) })
}

func (s *shared) listingOf(caller auth.Caller, query string) (*listing, error) {
	return s.listings.get(personQuery{caller.Person.ID, query}, func() (*listing, error) {
		queue := queueOf(query, caller)
		page, err := s.desk.Inbox(s.ctx, caller, queue.InboxQuery)
		if err != nil {
			return nil, err
		}
		next := queue.NextURL(page.NextCursor)
		key := fmt.Appendf(nil, "%q %q %q", query, queue.Tab, next)
		for _, row := range page.Items {
			key = strconv.AppendBool(append(key, row.ID...), row.In(queue.Tab))
		}
		return s.alike.get(string(key), func() (*listing, error) {
			rows, err := s.render(page.Items, query, queue)
			return newListing(rows, next), err
		})
	})
}

// departed returns those of the rows on a screen that the listing lacks.
func (s *shared) departed(caller auth.Caller, shown screen, listed *listing) ([]fragment, error) {
	var ids []string
	for _, id := range shown.Rows {
		if _, has := listed.html[id]; !has {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	query := *shown.Queue
	return s.departures.get(departureKey{personQuery{caller.Person.ID, query}, strings.Join(ids, " ")}, func() ([]fragment, error) {
		rows, err := s.desk.Rows(s.ctx, caller, ids)
		if err != nil {
			return nil, err
		}
		return s.render(rows, query, queueOf(query, caller))
	})
}

func (s *shared) render(rows []approvals.Row, query string, queue web.Queue) ([]fragment, error) {
	fragments := make([]fragment, len(rows))
	for i, row := range rows {
		html, err := s.markup.get(rowKey{row.ID, query, row.In(queue.Tab)}, func() (string, error) {
			html, err := templ.ToGoHTML(s.ctx, web.Row(row, queue, false))
			return string(html), err
		})
		if err != nil {
			return nil, err
		}
		fragments[i] = fragment{ID: row.ID, HTML: html}
	}
	return fragments, nil
}

func queueOf(query string, caller auth.Caller) web.Queue {
	values, _ := url.ParseQuery(query)
	return web.QueueOf(values, caller.Person)
}
