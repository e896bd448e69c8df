package store

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// These say why a request was left out of its batch.
var (
	errLocked    = errors.New("another transaction has a lock that the command needs")
	errNextBatch = errors.New("the command must see the result of another in its batch")
)

// bookkeeping lists the columns of an action that may change with no event: its lease, and what it waits for.
var bookkeeping = []string{"lease", "busy_until", "due_at", "read_failures", "blocked_by", "delay", "sensitive", "search_text"}

// batch is one transaction for many requests. It takes three round trips: to lock the
// actions, to load what their commands need, and to write what those decide and commit.
//
// A batch skips an action or a named lock that is taken, apart from the policy's lock. So no request holds up another.
type batch struct {
	*Store
	entries []*entry
	// waitForLocks is for a batch inside another transaction.
	waitForLocks bool
	// writing is true once the commit may be on its way.
	writing bool

	// shared holds the facts that all entries have in common.
	shared Facts
	// lastUnknown is when an action that was unknown last ended, or the end of time while one still is.
	lastUnknown models.Instant
	// taken holds the named locks that other transactions have.
	taken map[string]bool
	// counted holds what the entries so far have added to buckets, and taken from them.
	counted []models.BucketTotal
	// large holds the values that the rows to be written refer to.
	large map[string]models.LargeValue
	// successors are next in line for the targets that were left.
	successors []JobRow
}

// entry is one request in a batch. Once err is set, it takes no further part.
type entry struct {
	*call
	state State
	facts Facts
	// windows holds the stored totals of each of the windows that it needs.
	windows [][]models.BucketTotal
	change  Change
	edit    models.Edit
	err     error
}

func (e *entry) result() Result {
	if e.err != nil {
		return Result{}
	}
	return Result{Before: e.state.Action, After: e.change.Action}
}

func (s *Store) newBatch(calls []*call) *batch {
	b := &batch{Store: s, taken: map[string]bool{}, large: map[string]models.LargeValue{}, shared: Facts{Keys: s.Keys}}
	for _, c := range calls {
		b.entries = append(b.entries, &entry{call: c})
	}
	return b
}

// active returns the entries that still take part.
func (b *batch) active() []*entry {
	return slices.DeleteFunc(slices.Clone(b.entries), func(e *entry) bool { return e.err != nil })
}

func (b *batch) run(ctx context.Context, db *models.DB) (err error) {
	defer recoverInto(&err)
	var first, last models.Batch
	locked := b.lockActions(&first)
	return db.WriteBetween(ctx, &first, &last, func(tx *models.Tx) error {
		b.shared.Policy, b.shared.PolicyErr = b.policyOf(tx.DB, locked.publication)
		if err := b.load(tx, locked); err != nil {
			return err
		}
		for _, e := range b.active() {
			e.err = b.decide(e)
		}
		b.write(&last)
		b.writing = true
		return nil
	})
}

// decide runs one command. It is where the rule is held that every change has its event.
func (b *batch) decide(e *entry) (err error) {
	defer recoverInto(&err)
	if err := e.ctx.Err(); err != nil {
		return err
	}
	var random [8]byte
	rand.Read(random[:])
	e.facts.Random = binary.BigEndian.Uint64(random[:])
	uncounted := negated(bucketShares(e.state))
	for i, window := range e.facts.Loaded.Windows {
		e.facts.Usage = append(e.facts.Usage, window.total(e.windows[i], slices.Concat(b.counted, uncounted)))
	}
	if e.change, err = e.Decide(e.state, e.facts); err != nil {
		return err
	}
	e.edit = models.Compare(e.state.Action, e.change.Action)
	for _, column := range e.edit.Columns() {
		if len(e.change.Events) == 0 && !slices.Contains(bookkeeping, column) {
			return fmt.Errorf("the %s of action %s would change with no event", column, e.change.Action.ID)
		}
	}
	b.counted = append(append(b.counted, uncounted...), bucketShares(e.change.State)...)
	return nil
}

// recoverInto keeps one action from ending the process, and with it the calls of all the others.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// release lets go of the effects of a batch that has committed.
func (b *batch) release() {
	var jobs []queue.Job
	var changes []queue.Change
	for _, next := range b.successors {
		jobs = append(jobs, next.Job())
	}
	for _, e := range b.active() {
		a := e.change.Action
		if e.change.Enqueue {
			jobs = append(jobs, JobRow{a.ID, a.Agent, a.Tool, a.Status}.Job())
		}
		if len(e.change.Events) > 0 || a.BlockedBy != e.state.Action.BlockedBy {
			changes = append(changes, queue.Change{ActionID: a.ID, Status: a.Status})
		}
		// Arguments, details and even the tool's name are left out, since agents and tools write those.
		for _, move := range e.change.Moves {
			b.moveLog.Info("an action changed status", "action", a.ID, "from", move.From, "status", move.To, "code", move.Code, "agent", a.Agent)
		}
	}
	b.Queue.Enqueue(jobs...)
	b.Queue.Announce(changes...)
}
