package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

const (
	// maxInSnapshot bounds a snapshot's memory. With longer queues, it asks the database for each person.
	maxInSnapshot = 20_000
	// snapshotQueries is how many connections a snapshot takes for such questions.
	snapshotQueries = 2
)

// Snapshot answers Counts, Inbox and Rows for any number of people from one reading of the
// queues, which does not follow later changes. It is safe for concurrent use.
type Snapshot struct {
	service *Service
	// pending and attention are in the inbox's order. They are whole unless overflowing is set.
	pending, attention []entry
	overflowing        bool
	queries            chan struct{}
	// named holds the audiences, voters and requesters that the queues name.
	named map[string]bool

	mu sync.Mutex
	// rows holds the actions that have been asked for, with nil for one that does not exist.
	rows map[string]*entry
}

// Snapshot reads the queues.
func (s *Service) Snapshot(ctx context.Context) (*Snapshot, error) {
	d := &Snapshot{service: s, queries: make(chan struct{}, snapshotQueries), named: map[string]bool{}, rows: map[string]*entry{}}
	return d, s.store.DB.Survey(ctx, func(view *gorm.DB) (err error) {
		var length int
		err = view.Raw(`SELECT COUNT(*) FROM (SELECT 1 FROM actions WHERE status = 'pending'
			UNION ALL SELECT 1 FROM actions WHERE attention LIMIT ?) AS queued`, maxInSnapshot+1).Scan(&length).Error
		if d.overflowing = length > maxInSnapshot; err != nil || d.overflowing || length == 0 {
			return err
		}
		const columns = "id, agent, status, revision, self_approval, on_behalf_of, identity, identity_aliases, owner, review_by, finished_at"
		if d.pending, err = entriesIn(view, view.Select(columns), gorm.Expr("status = 'pending'")); err != nil {
			return err
		}
		d.attention, err = entriesIn(view, view.Select(columns), gorm.Expr("attention"))
		for _, queue := range [][]entry{d.pending, d.attention} {
			slices.SortFunc(queue, func(a, b entry) int {
				return cmp.Or(cmp.Compare(urgencyOf(a.Action), urgencyOf(b.Action)), cmp.Compare(a.ID, b.ID))
			})
			for _, s := range queue {
				for _, name := range slices.Concat(s.audiences, s.voters, s.AskerNames(), []string{s.Owner}) {
					d.named[name] = true
				}
			}
		}
		return err
	})
}

// queueFor returns the queue that answers a query. Only a first page, with no filter, comes from the snapshot.
func (d *Snapshot) queueFor(query Query) (queue []entry, inSnapshot bool) {
	queue, known := map[Tab][]entry{TabNeedsMe: d.pending, TabWaiting: d.pending, TabAll: d.pending, TabAttention: d.attention}[query.Tab]
	return queue, known && !d.overflowing && query == Query{Tab: query.Tab}
}

// Counts is the service's Counts.
func (d *Snapshot) Counts(ctx context.Context, caller auth.Caller) (counts Counts, err error) {
	if d.overflowing {
		defer d.takeTurn()()
		return d.service.Counts(ctx, caller)
	}
	who := viewerOf(caller)
	for _, s := range d.pending {
		if who.sees(s) {
			if counts.Pending++; who.isNeeded(s) {
				counts.NeedsMe++
			}
		}
	}
	for _, s := range d.attention {
		if who.sees(s) {
			counts.Attention++
		}
	}
	return counts, nil
}

// Inbox is the service's Inbox.
func (d *Snapshot) Inbox(ctx context.Context, caller auth.Caller, query Query) (api.Page[Row], error) {
	queue, inSnapshot := d.queueFor(query)
	if !inSnapshot {
		defer d.takeTurn()()
		return d.service.Inbox(ctx, caller, query)
	}
	// The rows are read later than the queues, and must still depend on the view key alone.
	who := viewerOf(caller).within(d.named)
	var listed []*models.Action
	for _, s := range queue {
		if !who.sees(s) || (query.Tab != TabAttention && !who.row(s).In(query.Tab)) {
			continue
		}
		if listed = append(listed, s.Action); len(listed) > InboxPageSize {
			break
		}
	}
	page := selection.PageOf(listed, InboxPageSize, inboxCursor)
	rows, err := d.rowsFor(ctx, who, lists.Map(page.Items, idOf))
	return api.Page[Row]{Items: rows, NextCursor: page.NextCursor}, err
}

// Rows returns those of the named actions that the caller may see, whatever has become of them. Others share them: change none.
func (d *Snapshot) Rows(ctx context.Context, caller auth.Caller, ids []string) ([]Row, error) {
	return d.rowsFor(ctx, viewerOf(caller), ids)
}

func (d *Snapshot) rowsFor(ctx context.Context, who viewer, ids []string) (rows []Row, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	unread := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, read := d.rows[id]
		return read || !selection.WellFormed(id)
	})
	if len(unread) > 0 {
		if err := d.read(ctx, unread); err != nil {
			return nil, err
		}
	}
	for _, id := range ids {
		if s := d.rows[id]; s != nil && who.sees(*s) {
			rows = append(rows, who.row(*s))
		}
	}
	return rows, nil
}

func (d *Snapshot) read(ctx context.Context, ids []string) error {
	var found []entry
	err := d.service.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
		found, err = entriesIn(view, selection.Brief(view), gorm.Expr("actions.id IN ?", ids))
		return err
	})
	if err != nil {
		return err
	}
	// Pages choose the ids, so what is kept for them needs a bound.
	if len(d.rows) < maxInSnapshot {
		for _, id := range ids {
			d.rows[id] = nil
		}
	}
	for i := range found {
		d.rows[found[i].ID] = &found[i]
	}
	return nil
}

func (d *Snapshot) takeTurn() (done func()) {
	d.queries <- struct{}{}
	return func() { <-d.queries }
}

// entry is an action with who may see it, whose approval it wants, and who has voted on its revision.
type entry struct {
	*models.Action
	audiences, wanted, voters []string
}

// entriesIn reads the actions that meet a condition, with the columns that a selection has.
func entriesIn(view, columns *gorm.DB, condition clause.Expr) ([]entry, error) {
	var actions []*models.Action
	if err := columns.Where("?", condition).Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	all, byID := make([]entry, len(actions)), make(map[string]*entry, len(actions))
	for i, a := range actions {
		all[i].Action, byID[a.ID] = a, &all[i]
	}
	var viewers []models.Viewer
	var votes []struct {
		ActionID, PersonID string
		Revision           int
	}
	const ofThese = "action_id IN (SELECT id FROM actions WHERE ?)"
	err := errors.Join(
		view.Where(ofThese, condition).Find(&viewers).Error,
		view.Model(&models.Vote{}).Where("withdrawn_at = 0 AND "+ofThese, condition).Find(&votes).Error,
	)
	for _, viewer := range viewers {
		s := byID[viewer.ActionID]
		if s.audiences = append(s.audiences, viewer.Audience); viewer.Wanted {
			s.wanted = append(s.wanted, viewer.Audience)
		}
	}
	for _, vote := range votes {
		if s := byID[vote.ActionID]; vote.Revision == s.Revision {
			s.voters = append(s.voters, vote.PersonID)
		}
	}
	return all, err
}

// ViewKey stands for all that sets one caller's view of a snapshot apart from another's.
type ViewKey string

// ViewKey is equal for callers to whom the snapshot gives the same counts, and the same page for the query.
func (d *Snapshot) ViewKey(caller auth.Caller, query Query) ViewKey {
	if _, inSnapshot := d.queueFor(query); !inSnapshot || caller.Person == nil {
		return ViewKey("only " + caller.Actor())
	}
	who := viewerOf(caller).within(d.named)
	return ViewKey(fmt.Sprintf("%t %q %q %q", who.seesAll, who.id, who.audiences, who.names))
}

// viewer applies selection.Visible and needsMe to what has been read. A test holds it equal to them.
type viewer struct {
	id      string
	seesAll bool
	origin  models.Origin
	// audiences is empty for anyone but an active person.
	audiences, names []string
}

func viewerOf(caller auth.Caller) viewer {
	who := viewer{seesAll: selection.SeesEverything(caller), origin: caller.Origin()}
	if person := caller.Person; person != nil && person.DisabledAt == 0 && len(person.Roles) > 0 {
		who.id, who.audiences, who.names = person.ID, selection.AudiencesOf(person), person.Names()
	}
	return who
}

// within leaves out whatever is not named, which can make no difference to actions that name nothing else.
func (who viewer) within(named map[string]bool) viewer {
	unnamed := func(name string) bool { return !named[name] }
	if unnamed(who.id) {
		who.id = ""
	}
	who.audiences, who.names = slices.DeleteFunc(slices.Clone(who.audiences), unnamed), slices.DeleteFunc(slices.Clone(who.names), unnamed)
	return who
}

func (who viewer) among(audiences []string) bool {
	return slices.ContainsFunc(audiences, func(audience string) bool { return slices.Contains(who.audiences, audience) })
}

func (who viewer) sees(s entry) bool {
	if who.origin.Agent != "" {
		return s.Origin() == who.origin
	}
	return who.seesAll || who.among(s.audiences)
}

func (who viewer) isNeeded(s entry) bool {
	isMine := func(name string) bool { return slices.Contains(who.names, name) }
	requester := isMine(s.Owner) || slices.ContainsFunc(s.AskerNames(), isMine)
	return s.Status == api.StatusPending && (s.SelfApproval || !requester) && who.among(s.wanted) && !slices.Contains(s.voters, who.id)
}

func (who viewer) row(s entry) Row { return Row{Action: s.Action, NeedsMe: who.isNeeded(s)} }
