package approvals

import (
	"cmp"
	"context"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// change is one transaction on one action, whose row it holds locked.
//
// Locks are always taken in this order: the policy, `over` buckets, budgets and identical calls,
// a run's row, the action's row, a rejection's comment, grants, its targets.
type change struct {
	*Service
	tx     *models.Tx
	now    models.Instant
	actor  string
	id     string
	action *models.Action

	// votes and claims were asked for along with the row. Each is used once, and read afresh after that.
	votes  func() ([]votes.Cast, error)
	claims *models.Answer[models.Claim]

	// seated holds the votes as this change last tallied them.
	seated []votes.Cast

	// dirty is set by whatever alters the action, and announce by whatever a watcher would see.
	dirty, announce bool
	// handedOver has the action enqueued once the transaction has committed.
	handedOver bool
	// successors are the next in line for the targets that it has left. They are enqueued too.
	successors []*models.Answer[models.Errand]
	// moves lists the changes of status to log then.
	moves []statusChange
}

// prelude is what a change sends to the database together with its row's lock. Either part may be nil.
type prelude struct {
	// locks takes those that come before the row's.
	locks func(*models.Tx)
	// reads asks for what the change will need. Of the action, it knows only the id.
	reads func(*change)
}

// change runs fn on an action and returns the action as it was committed.
func (s *Service) change(ctx context.Context, id, actor string, fn func(*change) error) (*models.Action, error) {
	return s.changeAfter(ctx, id, actor, prelude{}, fn)
}

// changeAfter is change with a prelude.
func (s *Service) changeAfter(ctx context.Context, id, actor string, first prelude, fn func(*change) error) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, store.ErrNotFound
	}
	c := &change{Service: s, actor: actor, id: id}
	err := s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		if c.tx = tx; first.locks != nil {
			first.locks(tx)
		}
		row := tx.LockAction(id)
		if first.reads != nil {
			first.reads(c)
		}
		if c.now, err = tx.Now(); err != nil {
			return err
		}
		if c.action, err = row.First(); c.action == nil {
			return cmp.Or[error](err, store.ErrNotFound)
		}
		return c.apply(fn)
	})
	if err != nil {
		return nil, err
	}
	c.committed()
	return c.action, nil
}

// apply runs fn, and stores the action if that altered it.
func (c *change) apply(fn func(*change) error) error {
	if err := fn(c); err != nil || !c.dirty {
		return err
	}
	c.action.SearchText = searchText(c.action)
	c.tx.SaveAction(c.action)
	return nil
}

// committed wakes whoever the change concerns.
func (c *change) committed() {
	c.logMoves()
	for _, successor := range c.successors {
		if next, _ := successor.First(); next != nil { // It fails only if the change did.
			c.store.Queue.Enqueue(store.JobFor(*next))
		}
	}
	if c.handedOver {
		c.store.Queue.Enqueue(store.JobFor(c.action.Errand()))
	}
	if c.announce {
		c.store.Queue.Announce(c.action.ID)
	}
}

// record appends an event about the action, with its status, revision and digests as they now stand.
func (c *change) record(event audit.Type, details audit.Details, payload *audit.Payload) error {
	a := c.action
	details.Status, details.Revision, details.PolicyVersion = a.Status, a.Revision, a.PolicyVersion
	if details.ReviewDigest == "" {
		details.ReviewDigest = a.ReviewDigest
	}
	c.dirty, c.announce = true, true
	if a.ErasedAt != 0 {
		payload = nil // A late answer must not bring erased data back.
	}
	return c.store.Audit.Append(c.tx, audit.Entry{
		Type: event, Actor: c.actor, ActionID: a.ID, Details: details, Payload: masking.Payload(masking.Of(a), payload),
	})
}

// handOver has a worker look at the action as soon as this change commits.
func (c *change) handOver() {
	c.action.DueAt, c.dirty, c.handedOver = c.now.Add(store.RedeliverAfter), true, true
}

// rest frees the action, and keeps workers off it until the given time.
func (c *change) rest(until models.Instant) {
	a := c.action
	a.Lease, a.BusyUntil, a.DueAt, c.dirty = "", until, until, true
}
