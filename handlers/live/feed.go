package live

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/a-h/templ"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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
	// readers is who else the page was last told has its card open.
	readers Readers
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
	if f.screen == nil || f.screen.Card != next.Card {
		f.card.open.Store(nil)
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
	n := news{first: f.outlook == nil, card: f.card.unsent, parts: parts, readers: f.changedReaders(r, caller.Person)}
	if err != nil || (now == f.outlook && r.noWorker == f.frame.noWorker && !n.personal() && !erasure) {
		return nil, err
	}
	n.frame = frame{counts: now.counts, noWorker: r.noWorker, next: now.next}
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
	if !n.first && n.frame == told && len(n.left)+len(n.placed)+len(n.rows)+len(n.departed) == 0 && !n.personal() {
		return nil, nil
	}
	return r.encode(n)
}

// changedReaders returns who else has the page's card open, or nil if the page knows.
func (f *feed) changedReaders(r *poll, reader *models.Person) *Readers {
	now := r.readers.besides(reader.ID, f.card.open.Load())
	if now == f.readers {
		return nil
	}
	f.readers = now
	return new(now)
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

// Screen is what a page says that it shows. It sends one on connecting and after it has fetched a card, and answers no update.
type Screen struct {
	// Queue is the inbox's query string, or nil on a page without one.
	Queue *string `json:"queue"`
	// Rows names those that the page had before it connected.
	Rows []string `json:"rows"`
	// Card is an action's id, and CardVersion the state in which it is shown.
	Card        string `json:"card"`
	CardVersion string `json:"cardVersion"`
	// Run is the id of the run whose page this is, and Cursor the page of its steps.
	Run    string `json:"run"`
	Cursor string `json:"cursor"`
	// FirstSteps is true if the page lists what a new deployment lacks.
	FirstSteps bool `json:"firstSteps"`
}

// hasContent reports whether the page shows something that is its reader's alone.
func (s *Screen) hasContent() bool {
	return s != nil && (s.Run != "" || (s.Queue != nil && (s.Card != "" || s.FirstSteps)))
}

func (s *Screen) sameCard(other Screen) bool {
	return s != nil && s.Card == other.Card && s.CardVersion == other.CardVersion
}

// Update is what has changed since the socket's last one. The first starts from
// an empty queue, so nothing needs replaying after a reconnect.
type Update struct {
	First bool `json:"first,omitzero"`
	// Counts, NoWorker and Next are in every update.
	Counts   map[inbox.Tab]int `json:"counts"`
	NoWorker bool              `json:"noWorker,omitzero"`
	Next     string            `json:"next"`
	// Left names the rows that the queue's page no longer lists. Placed holds those that are new on it or have moved, from the top down.
	Left   []string    `json:"left,omitempty"`
	Placed []Placement `json:"placed,omitempty"`
	// Rows holds the markup that is new or different, of rows that are listed and of those that have left.
	Rows []Fragment `json:"rows,omitempty"`
	// Hidden names the rows on screen that the reader may no longer see.
	Hidden []string `json:"hidden,omitempty"`
	// Card is the card, or else the parts of the run or the first steps. It has no markup if the reader may no longer see that.
	Card *Fragment `json:"card,omitzero"`
	// Parts holds the account menu and the pause banner, in the first update and whenever they change.
	Parts string `json:"parts,omitzero"`
	// Readers is sent whenever it changes. The first update starts from no one.
	Readers *Readers `json:"readers,omitzero"`
}

// Placement gives a row its place in the page.
type Placement struct {
	ID string `json:"id"`
	At int    `json:"at"`
}

// Fragment is the markup of one action's row or card.
type Fragment struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}

// news is an update before it is encoded.
type news struct {
	first bool
	frame frame
	*revision
	departed []Fragment
	card     *Fragment
	parts    string
	hidden   []string
	readers  *Readers
}

// personal reports whether some of the news is one reader's alone.
func (n news) personal() bool {
	return n.card != nil || n.parts != "" || n.hidden != nil || n.readers != nil
}

// frame is what every update says.
type frame struct {
	counts   inbox.Counts
	noWorker bool
	next     string
}

// newsKey is equal for news that have no card and say the same.
type newsKey struct {
	first    bool
	frame    frame
	revision *revision
	// departed is the rows' markup, which holds their ids.
	departed string
}

// encode does its work once for all sockets that have the same news.
func (c *renderCache) encode(n news) ([]byte, error) {
	if n.personal() {
		return n.marshal()
	}
	markup := make([]string, len(n.departed))
	for i, row := range n.departed {
		markup[i] = row.HTML
	}
	return c.messages.get(newsKey{n.first, n.frame, n.revision, strings.Join(markup, "")}, n.marshal)
}

func (n news) marshal() ([]byte, error) {
	return json.Marshal(Update{
		First: n.first, Counts: n.frame.counts.ByTab(), NoWorker: n.frame.noWorker, Next: n.frame.next,
		Left: n.left, Placed: n.placed, Rows: slices.Concat(n.rows, n.departed), Card: n.card, Parts: n.parts, Hidden: n.hidden,
		Readers: n.readers,
	}, jsontext.AllowInvalidUTF8(true))
}
