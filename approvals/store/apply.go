package store

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// A batch ends at whichever of these it reaches first, but always has one request.
const (
	maxBatch      = 64
	maxBatchBytes = 2 << 20
)

// After a batch of at least crowdSize requests, the next waits for up to gatherTime.
const (
	crowdSize  = 3
	gatherTime = 5 * time.Millisecond
)

const (
	// batchTimeout keeps a batch that is stuck behind a lock from holding up those that come after its callers have left.
	batchTimeout = 30 * time.Second
	// longestLockWait is what the pause grows to between two tries at something that another process has locked.
	longestLockWait = 64 * time.Millisecond
)

// line is the requests that wait for a batch. A process has one batch under way at
// a time, so a lone request never waits, and batches grow by themselves as the load does.
type line struct {
	mu      sync.Mutex
	waiting []*call
	busy    bool
	// crowd holds the tenants of the last batch while the next is being gathered. A request of any other closes hurry.
	crowd map[string]bool
	hurry chan struct{}
}

// call is a request with the caller who waits for it. Its result is set once done is closed.
type call struct {
	Request
	ctx context.Context
	// alone is set once a batch with the request has failed, and lockWait once it has met a lock.
	alone    bool
	lockWait time.Duration

	done   chan struct{}
	result Result
	err    error
}

func (c *call) finish(result Result, err error) {
	c.result, c.err = result, err
	close(c.done)
}

// Apply runs a request in one transaction with all others that are waiting, and returns once that has committed.
// If ctx ends first, the request may still commit, but before any that is made later.
func (s *Store) Apply(ctx context.Context, request Request) (Result, error) {
	if request.Draft == nil && !selection.WellFormed(request.ActionID) {
		return Result{}, ErrNotFound
	}
	c := &call{Request: request, ctx: ctx, done: make(chan struct{})}
	s.wait(c)
	select {
	case <-c.done:
		return c.result, c.err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

// ApplyIn runs requests inside a caller's transaction, and waits for their locks. It fails if any of them does.
// Call release once the transaction has committed.
func (s *Store) ApplyIn(tx *models.Tx, requests ...Request) (results []Result, release func(), err error) {
	calls := make([]*call, len(requests))
	for i, request := range requests {
		calls[i] = &call{Request: request, ctx: tx.Statement.Context}
	}
	b := s.newBatch(calls)
	b.waitForLocks = true
	if err := b.run(tx.Statement.Context, tx.View()); err != nil {
		return nil, nil, err
	}
	for _, e := range b.entries {
		if err := cmp.Or(e.err, e.change.Refusal); err != nil {
			return nil, nil, err
		}
		results = append(results, e.result())
	}
	return results, b.release, nil
}

func (s *Store) wait(c *call) {
	s.line.mu.Lock()
	defer s.line.mu.Unlock()
	s.line.waiting = append(s.line.waiting, c)
	if s.line.crowd != nil && !s.line.crowd[c.Tenant] {
		s.line.crowd = nil
		close(s.line.hurry)
	}
	if !s.line.busy {
		s.line.busy = true
		go s.drain()
	}
}

func (s *Store) drain() {
	for calls := s.line.take(nil); len(calls) > 0; {
		again := s.commit(calls)
		// SQLite has no round trips to save, and its one writer is better kept busy.
		if len(calls) >= crowdSize && len(again) == 0 && !s.DB.Embedded() {
			s.line.gather(calls)
		}
		calls = s.line.take(again)
	}
}

// gather lets more requests come after a batch that many shared, since most of a batch's cost is the same whatever its size.
// Only that crowd waits: a request of anyone else has the next batch start at once.
func (l *line) gather(last []*call) {
	crowd, hurry := map[string]bool{}, make(chan struct{})
	for _, c := range last {
		crowd[c.Tenant] = true
	}
	l.mu.Lock()
	worthIt := len(l.waiting) < maxBatch && !slices.ContainsFunc(l.waiting, func(c *call) bool { return !crowd[c.Tenant] })
	if worthIt {
		l.crowd, l.hurry = crowd, hurry
	}
	l.mu.Unlock()
	if worthIt {
		select {
		case <-time.After(gatherTime):
		case <-hurry:
		}
	}
}

// commit runs one batch and answers its callers. It returns the requests that are to be in the next.
func (s *Store) commit(calls []*call) (again []*call) {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	b := s.newBatch(calls)
	if err := b.run(ctx, s.DB); err != nil {
		// A batch that was cut off may have committed, so only one that was refused is tried again.
		if len(calls) > 1 && !models.Unavailable(err) && (!b.writing || models.Refused(err)) {
			for _, c := range calls {
				c.alone = true
			}
			return calls
		}
		for _, c := range calls {
			c.finish(Result{}, err)
		}
		return nil
	}
	b.release()
	for _, e := range b.entries {
		switch e.err {
		case errNextBatch: //nolint:errorlint // These two are never wrapped.
			again = append(again, e.call)
		case errLocked:
			e.lockWait = min(max(2*e.lockWait, time.Millisecond), longestLockWait)
			time.AfterFunc(rand.N(e.lockWait), func() { s.wait(e.call) })
		default:
			e.finish(e.result(), cmp.Or(e.err, e.change.Refusal))
		}
	}
	return again
}

// take removes the next batch from the line, after putting some requests back at its head.
func (l *line) take(back []*call) (batch []*call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := slices.DeleteFunc(append(back, l.waiting...), func(c *call) bool { return c.ctx.Err() != nil })
	l.waiting, l.busy, l.crowd = nil, len(waiting) > 0, nil
	if l.busy && waiting[0].alone {
		l.waiting = waiting[1:]
		return waiting[:1:1]
	}
	taken, bytes := map[string]bool{}, 0
	for _, c := range inTurn(waiting) {
		fits := len(batch) == 0 || (len(batch) < maxBatch && bytes+c.Bytes <= maxBatchBytes)
		if fits && takeAll(taken, append(slices.Clip(c.Locks), c.rowID())) {
			batch, bytes = append(batch, c), bytes+c.Bytes
		} else {
			l.waiting = append(l.waiting, c)
		}
	}
	return batch
}

// inTurn puts urgent work first, and then each tenant's first request before anyone's second.
func inTurn(calls []*call) []*call {
	type lane struct {
		tenant string
		urgent bool
	}
	places, lengths := make(map[*call]int, len(calls)), map[lane]int{}
	for _, c := range calls {
		lengths[lane{c.Tenant, c.Urgent}]++
		places[c] = lengths[lane{c.Tenant, c.Urgent}]
		if !c.Urgent {
			places[c] += len(calls)
		}
	}
	slices.SortStableFunc(calls, func(a, b *call) int { return places[a] - places[b] })
	return calls
}

// takeAll adds the names to a set, unless one of them is in it already. The empty name never is.
func takeAll(taken map[string]bool, names []string) bool {
	if anyOf(taken, names) {
		return false
	}
	for _, name := range names {
		taken[name] = name != ""
	}
	return true
}

func anyOf(set map[string]bool, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return set[name] })
}

// These say why a request was left out of its batch.
var (
	errLocked    = errors.New("another transaction has a lock that the command needs")
	errNextBatch = errors.New("the command must see the result of another in its batch")
)

// bookkeeping lists the columns of an action that may change with no event: its lease, and what it waits for.
var bookkeeping = []string{"lease", "busy_until", "due_at", "read_failures", "blocked_by", "delay", "sensitive", "search_text", "escalates_at"}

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
	// oldest holds when the first action that counts in each was authorized, if that was asked for.
	oldest []models.Instant
	change Change
	edit   models.Edit
	err    error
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
	crand.Read(random[:])
	e.facts.Random = binary.BigEndian.Uint64(random[:])
	uncounted := negated(bucketShares(e.state))
	for i, window := range e.facts.Loaded.Windows {
		e.facts.Usage = append(e.facts.Usage, window.total(e.windows[i], slices.Concat(b.counted, uncounted), e.oldest[i]))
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
