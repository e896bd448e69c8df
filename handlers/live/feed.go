package live

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

// MaxDeparted is how many rows a socket follows that its queue does not list. Past it, the oldest are let go.
const MaxDeparted = 10 * inbox.InboxPageSize

// unlessErased stands for the markup of a finished row, which has not changed unless the action was erased.
const unlessErased = "finished"

var errSignedOut = api.Problemf(api.ProblemUnauthenticated, "The session has ended.")

// feed works out the updates for one socket, from what it has sent and the latest poll. One that lags skips polls.
type feed struct {
	*Server
	session string

	// The hub stores each poll in latest, and then signals on offered.
	latest  atomic.Pointer[poll]
	offered chan struct{}

	screen *Screen
	card   cardWatch

	// outlook and frame are what the page has been told. The first is nil until it has had an update.
	outlook *outlook
	frame   frame
	// departed holds the markup last sent of rows that have left the listing. They stay on screen, so they are followed to their end.
	departed map[string]string
	// finished holds those of them that are over. They are looked at again only after an erasure, which the hub notes in erasure.
	finished []string
	erasure  atomic.Bool
	// reader and pauses are what the parts around the page were last made from.
	reader *models.Person
	pauses []models.Pause
}

func (f *feed) offer(r *poll) {
	f.card.notice(r.changes)
	f.latest.Store(r)
	if r.changes.TouchFinished() {
		f.erasure.Store(true)
	}
	signal(f.offered)
}

// show takes note of a new screen. The answer waits for a poll, which checks the session.
func (f *feed) show(next Screen) {
	if !f.screen.sameCard(next) {
		f.card.forget()
	}
	if f.screen == nil {
		for _, id := range next.Rows {
			f.departed[id] = ""
		}
	}
	f.screen, next.Rows = &next, nil
	f.hub.ask()
}

// update returns the next message, or nil if the page is up to date.
// Each poll checks the session anew, so a person who was disabled learns nothing more.
func (f *feed) update() ([]byte, error) {
	// This comes first, so that the poll is no older than the erasure.
	erasure := f.erasure.Swap(false)
	if erasure {
		for _, id := range f.finished {
			f.departed[id] = unlessErased
		}
		f.finished = nil
	}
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
	case f.screen == nil:
		return nil, nil
	}
	parts, err := f.changedParts(r, caller.Person)
	if err != nil {
		return nil, err
	}
	now, err := r.outlookOf(caller, f.screen.Queue)
	if err != nil || (now == f.outlook && r.noWorker == f.frame.noWorker && f.card.unsent == nil && parts == "" && !erasure) {
		return nil, err
	}
	n := news{frame: frame{counts: now.counts, noWorker: r.noWorker, next: now.next}, first: f.outlook == nil, card: f.card.unsent, parts: parts}
	last := cmp.Or(f.outlook, noOutlook)
	n.revision = r.revise(last.listing, now.listing)
	for _, id := range n.left {
		f.departed[id] = last.html[id]
	}
	if n.departed, n.hidden, err = f.followDeparted(r.renderCache, caller, now); err != nil {
		return nil, err
	}
	told := f.frame
	f.outlook, f.frame, f.card.unsent = now, n.frame, nil
	if !n.first && n.frame == told && len(n.left)+len(n.placed)+len(n.rows)+len(n.departed)+len(n.hidden)+len(parts) == 0 && n.card == nil {
		return nil, nil
	}
	return r.encode(n)
}

// changedParts returns the markup of the parts around the page, or "" if the page has it.
func (f *feed) changedParts(r *poll, reader *models.Person) (string, error) {
	last := f.reader
	if last != nil && last.Name == reader.Name && slices.Equal(last.Roles, reader.Roles) && slices.Equal(last.Groups, reader.Groups) &&
		slices.Equal(f.pauses, r.pauses) {
		return "", nil
	}
	f.reader, f.pauses = reader, r.pauses
	html, err := templ.ToGoHTML(r.ctx, web.Frame(web.Page{Person: reader, Pauses: r.pauses}))
	return string(html), err
}

// followDeparted returns the departed rows that look different, and names those that the caller may not see. It lets go of those
// that are listed again, that are over, or that the caller may not see.
func (f *feed) followDeparted(c *renderCache, caller auth.Caller, now *outlook) (changed []Fragment, hidden []string, err error) {
	sent := f.departed
	if len(sent) == 0 {
		return nil, nil, nil
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(sent)), now.has)
	// A page that reconnects names its finished rows too, and those must not crowd out one that it still shows as open.
	if f.outlook != nil {
		ids = ids[max(0, len(ids)-MaxDeparted):]
	}
	rows, err := c.snapshot.Rows(c.ctx, caller, ids)
	if err != nil {
		return nil, nil, err
	}
	f.departed = map[string]string{}
	for _, row := range rows {
		if sent[row.ID] == unlessErased && row.ErasedAt == 0 && !row.Attention {
			f.finished = append(f.finished, row.ID)
			continue
		}
		html, err := c.render(row, now)
		if err != nil {
			return nil, nil, err
		}
		if html != sent[row.ID] {
			changed = append(changed, Fragment{ID: row.ID, HTML: html})
		}
		if !row.Status.Done() || row.Attention {
			f.departed[row.ID] = html
		} else if row.ErasedAt == 0 {
			f.finished = append(f.finished, row.ID)
		}
	}
	f.finished = f.finished[max(0, len(f.finished)-MaxDeparted):]
	seen := func(id string) bool {
		return slices.ContainsFunc(rows, func(row inbox.Row) bool { return row.ID == id })
	}
	if len(rows) < len(ids) {
		hidden = slices.DeleteFunc(ids, seen)
	}
	return changed, hidden, nil
}
