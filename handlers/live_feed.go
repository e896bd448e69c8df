package handlers

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
)

// maxDeparted is how many rows a socket follows that its queue does not list. Past it, the oldest are let go.
const maxDeparted = 10 * approvals.InboxPageSize

var errSignedOut = api.Problemf(api.ProblemUnauthenticated, "The session has ended.")

// feed works out the updates for one socket, from what it has sent and the latest round. One that lags skips rounds.
type feed struct {
	*Server
	session string

	// The hub stores each round in latest, and then signals on offered.
	latest  atomic.Pointer[round]
	offered chan struct{}

	screen *screen
	card   cardWatch

	// outlook and frame are what the page has been told. The first is nil until it has had an update.
	outlook *outlook
	frame   frame
	// departed holds the markup last sent of rows that have left the listing. They stay on screen, so they are followed to their end.
	departed map[string]string
}

func newFeed(s *Server, session string) *feed {
	return &feed{Server: s, session: session, offered: make(chan struct{}, 1), departed: map[string]string{}}
}

func (f *feed) offer(r *round) {
	f.card.notice(r.changes)
	f.latest.Store(r)
	signal(f.offered)
}

// show takes note of a new screen. The answer waits for a round, which checks the session.
func (f *feed) show(next screen) {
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
	case f.screen == nil:
		return nil, nil
	}
	now, err := r.outlookOf(caller, f.screen.Queue)
	if err != nil || (now == f.outlook && r.noWorker == f.frame.noWorker && f.card.unsent == nil) {
		return nil, err
	}
	n := news{frame: frame{counts: now.counts, noWorker: r.noWorker, next: now.next}, first: f.outlook == nil, card: f.card.unsent}
	last := cmp.Or(f.outlook, noOutlook)
	n.revision = r.revise(last.listing, now.listing)
	for _, id := range n.left {
		f.departed[id] = last.html[id]
	}
	if n.departed, err = f.followDeparted(r.edition, caller, now); err != nil {
		return nil, err
	}
	told := f.frame
	f.outlook, f.frame, f.card.unsent = now, n.frame, nil
	if !n.first && n.frame == told && len(n.left)+len(n.placed)+len(n.rows)+len(n.departed) == 0 && n.card == nil {
		return nil, nil
	}
	return r.encode(n)
}

// followDeparted returns the departed rows that look different. It lets go of those
// that are listed again, that nothing more can happen to, or that the caller may not see.
func (f *feed) followDeparted(e *edition, caller auth.Caller, now *outlook) (changed []fragment, err error) {
	sent := f.departed
	if len(sent) == 0 {
		return nil, nil
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(sent)), now.has)
	// A page that reconnects names its finished rows too, and those must not crowd out one that it still shows as open.
	if f.outlook != nil {
		ids = ids[max(0, len(ids)-maxDeparted):]
	}
	rows, err := e.desk.Rows(e.ctx, caller, ids)
	if err != nil {
		return nil, err
	}
	f.departed = map[string]string{}
	for _, row := range rows {
		html, err := e.render(row, now.queue)
		if err != nil {
			return nil, err
		}
		if html != sent[row.ID] {
			changed = append(changed, fragment{ID: row.ID, HTML: html})
		}
		if !row.Status.Done() || row.Attention {
			f.departed[row.ID] = html
		}
	}
	return changed, nil
}
