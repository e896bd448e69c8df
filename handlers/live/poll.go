package live

import (
	"context"
	"time"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// maxQuiet is how long the hub trusts that nothing has happened.
const maxQuiet = 30 * time.Second

// poll is one look at the database, for every socket.
type poll struct {
	// err ends every socket. Their pages connect again.
	err error
	// callers holds the sessions that were valid, by their secrets.
	callers  map[string]auth.Caller
	noWorker bool
	pauses   []models.Pause
	changes  inbox.Changes
	// renderCache is the last poll's if nothing has happened to the queues since.
	*renderCache
}

func (s *Server) readPoll(ctx context.Context, last *poll, feeds []*feed) *poll {
	r, sessions := &poll{}, make([]string, len(feeds))
	for i, f := range feeds {
		sessions[i] = f.session
	}
	if r.changes, r.err = s.Inbox.ChangesSince(ctx, last.changes); r.err != nil {
		return &poll{err: r.err}
	}
	if r.callers, r.err = s.Directory.Sessions(ctx, sessions); r.err != nil {
		return r
	}
	if r.noWorker, r.err = s.NoWorker(ctx); r.err != nil {
		return r
	}
	if r.pauses = last.pauses; last.renderCache == nil || r.changes.TouchDeployment() {
		if r.pauses, r.err = s.Admin.Pauses(ctx, auth.Operator()); r.err != nil {
			return r
		}
	}
	if r.renderCache = last.renderCache; r.renderCache == nil || r.changes.TouchQueues() || time.Since(r.readAt) > maxQuiet {
		snapshot, err := s.Inbox.Snapshot(ctx)
		if err != nil {
			return &poll{err: err}
		}
		r.renderCache = &renderCache{ctx: ctx, snapshot: snapshot, readAt: time.Now()}
	}
	return r
}
