package approvals

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

const (
	// maxOnDesk bounds a desk's memory. With longer queues, it asks the database for each person.
	maxOnDesk = 20_000
	// deskQueries is how many connections a desk takes for such questions.
	deskQueries = 2
)

// Desk answers Counts, Inbox and Rows for any number of people from one reading of the
// queues, which does not follow later changes. It is safe for concurrent use.
type Desk struct {
	service *Service
	// pending and attention are in the inbox's order. They are whole unless overflowing is set.
	pending, attention []stakes
	overflowing        bool
	queries            chan struct{}
	// named holds the audiences, voters and requesters that the queues name.
	named map[string]bool

	mu sync.Mutex
	// rows holds the actions that have been asked for, with nil for one that does not exist.
	rows map[string]*stakes
}

// Desk reads the queues.
func (s *Service) Desk(ctx context.Context) (*Desk, error) {
	d := &Desk{service: s, queries: make(chan struct{}, deskQueries), named: map[string]bool{}, rows: map[string]*stakes{}}
	return d, s.db.Survey(ctx, func(view *gorm.DB) (err error) {
		var length int
		err = view.Raw(`SELECT COUNT(*) FROM (SELECT 1 FROM actions WHERE status = 'pending'
			UNION ALL SELECT 1 FROM actions WHERE attention LIMIT ?) AS queued`, maxOnDesk+1).Scan(&length).Error
		if d.overflowing = length > maxOnDesk; err != nil || d.overflowing || length == 0 {
			return err
		}
		const columns = "id, agent, status, revision, self_approval, on_behalf_of, owner, review_by, finished_at"
		if d.pending, err = stakesIn(view, view.Select(columns), gorm.Expr("status = 'pending'")); err != nil {
			return err
		}
		d.attention, err = stakesIn(view, view.Select(columns), gorm.Expr("attention"))
		for _, queue := range [][]stakes{d.pending, d.attention} {
			slices.SortFunc(queue, func(a, b stakes) int {
				return cmp.Or(cmp.Compare(urgencyOf(a.Action), urgencyOf(b.Action)), cmp.Compare(a.ID, b.ID))
			})
			for _, s := range queue {
				for _, name := range slices.Concat(s.audiences, s.voters, []string{s.OnBehalfOf, s.Owner}) {
					d.named[name] = true
				}
			}
		}
		return err
	})
}

// queueFor returns the queue that answers a query. Only a first page, with no filter, comes from the desk.
func (d *Desk) queueFor(query InboxQuery) (queue []stakes, onDesk bool) {
	queue, known := map[Tab][]stakes{TabNeedsMe: d.pending, TabWaiting: d.pending, TabAll: d.pending, TabAttention: d.attention}[query.Tab]
	return queue, known && !d.overflowing && query == InboxQuery{Tab: query.Tab}
}

// Counts is the service's Counts.
func (d *Desk) Counts(ctx context.Context, caller auth.Caller) (counts Counts, err error) {
	if d.overflowing {
		defer d.takeTurn()()
		return d.service.Counts(ctx, caller)
	}
	who := onlookerOf(caller)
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
func (d *Desk) Inbox(ctx context.Context, caller auth.Caller, query InboxQuery) (api.Page[Row], error) {
	queue, onDesk := d.queueFor(query)
	if !onDesk {
		defer d.takeTurn()()
		return d.service.Inbox(ctx, caller, query)
	}
	// The rows are read later than the queues, and must still depend on the viewpoint alone.
	who := onlookerOf(caller).within(d.named)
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
	rows, err := d.rowsFor(ctx, who, lists.Map(page.Items, func(a *models.Action) string { return a.ID }))
	return api.Page[Row]{Items: rows, NextCursor: page.NextCursor}, err
}

// Rows returns those of the named actions that the caller may see, whatever has become of them. Others share them: change none.
func (d *Desk) Rows(ctx context.Context, caller auth.Caller, ids []string) ([]Row, error) {
	return d.rowsFor(ctx, onlookerOf(caller), ids)
}

func (d *Desk) rowsFor(ctx context.Context, who onlooker, ids []string) (rows []Row, err error) {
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

func (d *Desk) read(ctx context.Context, ids []string) error {
	var found []stakes
	err := d.service.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
		found, err = stakesIn(view, selection.Brief(view), gorm.Expr("actions.id IN ?", ids))
		return err
	})
	if err != nil {
		return err
	}
	// Pages choose the ids, so what is kept for them needs a bound.
	if len(d.rows) < maxOnDesk {
		for _, id := range ids {
			d.rows[id] = nil
		}
	}
	for i := range found {
		d.rows[found[i].ID] = &found[i]
	}
	return nil
}

func (d *Desk) takeTurn() (done func()) {
	d.queries <- struct{}{}
	return func() { <-d.queries }
}
