package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// rig is a store whose commands are the test's own. It is also the store's queue, and so sees each batch's effects.
type rig struct {
	queue.Queue
	t     *testing.T
	db    *models.DB
	store *store.Store

	mu sync.Mutex
	// batches holds the actions of each commit that enqueued any, and announced those whose watchers were woken.
	batches   [][]string
	announced []string
	// onEffect is called with each action that is enqueued or announced.
	onEffect func(id string)
}

func each(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, db *models.DB) { test(t, newRig(t, db)) })
}

func newRig(t *testing.T, db *models.DB) *rig {
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	r := &rig{Queue: queue.NewLocal(), t: t, db: db, onEffect: func(string) {}}
	r.store = store.New(db, log, keys, r)
	return r
}

func (r *rig) Enqueue(jobs ...queue.Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var batch []string
	for _, job := range jobs {
		r.onEffect(job.ActionID)
		batch = append(batch, job.ActionID)
	}
	if len(batch) > 0 {
		r.batches = append(r.batches, batch)
	}
}

func (r *rig) Announce(changes ...queue.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, change := range changes {
		r.onEffect(change.ActionID)
		r.announced = append(r.announced, change.ActionID)
	}
}

// effects returns those since it was last called.
func (r *rig) effects() (batches [][]string, announced []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	batches, announced, r.batches, r.announced = r.batches, r.announced, nil, nil
	return batches, announced
}

func needsNothing(store.State, models.Instant) store.Needs { return store.Needs{} }

// changing returns a request that changes a copy of the action, logs that, and enqueues it.
func changing(id string, edit func(*store.Change, store.Facts)) store.Request {
	return store.Request{ActionID: id, Needs: needsNothing, Decide: func(state store.State, facts store.Facts) (store.Change, error) {
		change := store.Change{State: state, Enqueue: true}
		change.Action, change.Events = state.Action.Clone(), []audit.Entry{{Type: audit.Reassessed, Actor: audit.System, ActionID: id}}
		edit(&change, facts)
		return change, nil
	}}
}

// appending returns a request that adds to the action's detail.
func appending(id, text string) store.Request {
	return changing(id, func(change *store.Change, _ store.Facts) { change.Action.Detail += text })
}

// adding returns a request that stores a pending action.
func adding(edit func(*store.Change)) store.Request {
	request := changing("", func(change *store.Change, facts store.Facts) {
		change.Action.ID = models.IDOf(models.ActionIDPrefix, facts.Now, facts.Random)
		change.Action.Status, change.Events[0].ActionID = api.StatusPending, change.Action.ID
		edit(change)
	})
	request.Draft = &models.Action{Agent: "bot", Tool: "refund", Status: api.StatusSubmitted, Arguments: []byte("{}")}
	return request
}

// add stores some actions, and forgets the effects so far.
func (r *rig) add(count int) (ids []string) {
	r.t.Helper()
	requests := make([]store.Request, count)
	for i := range requests {
		requests[i] = adding(func(*store.Change) {})
	}
	testenv.Must(r.t, r.db.Write(r.t.Context(), func(tx *models.Tx) error {
		results, _, err := r.store.ApplyIn(tx, requests...)
		for _, result := range results {
			ids = append(ids, result.After.ID)
		}
		return err
	}))
	r.effects()
	return ids
}

func (r *rig) apply(request store.Request) error {
	_, err := r.store.Apply(r.t.Context(), request)
	return err
}

// queued is a context that tells when Apply has begun to wait on it, by when the request is in line.
type queued struct {
	context.Context
	tell func()
}

func (q queued) Done() <-chan struct{} {
	q.tell()
	return q.Context.Done()
}

// start returns once the request is in line.
func (r *rig) start(ctx context.Context, request store.Request) (wait func() error) {
	inLine, result := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := r.store.Apply(queued{ctx, sync.OnceFunc(func() { close(inLine) })}, request)
		result <- err
	}()
	<-inLine
	return func() error {
		select {
		case err := <-result:
			return err
		case <-time.After(testenv.Patience):
			return errors.New("gave up waiting for the request")
		}
	}
}

// stall keeps a batch under way, so that requests gather behind it until resume is called.
func (r *rig) stall() (resume func()) {
	deciding, resumed := make(chan struct{}), make(chan struct{})
	request := adding(nil)
	request.Decide = func(store.State, store.Facts) (store.Change, error) {
		close(deciding)
		<-resumed
		return store.Change{}, errors.ErrUnsupported
	}
	r.start(r.t.Context(), request)
	<-deciding
	return func() { close(resumed) }
}

// together has the requests wait for the same batch, in order, and returns their errors.
func (r *rig) together(requests ...store.Request) (errs []error) {
	resume := r.stall()
	var waits []func() error
	for _, request := range requests {
		waits = append(waits, r.start(r.t.Context(), request))
	}
	resume()
	for _, wait := range waits {
		errs = append(errs, wait())
	}
	return errs
}

// batchesOf applies the requests together, and returns the batches in which they committed.
func (r *rig) batchesOf(requests ...store.Request) [][]string {
	r.t.Helper()
	testenv.Must(r.t, errors.Join(r.together(requests...)...))
	batches, _ := r.effects()
	return batches
}

// stored returns an action's detail and its number of events, as another connection sees them.
func (r *rig) stored(id string) string {
	var row struct {
		Detail string
		Events int
	}
	err := r.db.Read(r.t.Context()).Raw("SELECT detail, (SELECT COUNT(*) FROM events WHERE action_id = actions.id) AS events FROM actions WHERE id = ?", id).
		Scan(&row).Error
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%q after %d events", row.Detail, row.Events)
}

const untouched, changedOnce = `"" after 1 events`, `"x" after 2 events`

// refuseDetail has the database refuse to give an action the detail "poison".
func (r *rig) refuseDetail() {
	if r.db.Read(r.t.Context()).Name() != "postgres" {
		dbtest.Exec(r.t, r.db, `CREATE TRIGGER poison BEFORE UPDATE ON actions WHEN new.detail = 'poison' BEGIN SELECT RAISE(ABORT, 'poisoned'); END`)
		return
	}
	dbtest.Exec(r.t, r.db, `CREATE FUNCTION poison() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'poisoned'; END $$`)
	dbtest.Exec(r.t, r.db, `CREATE TRIGGER poison BEFORE UPDATE ON actions FOR EACH ROW WHEN (new.detail = 'poison') EXECUTE FUNCTION poison()`)
}

// hold has another session take a lock, and keep it until free is called.
func (r *rig) hold(lock func(*models.Tx) error) (free func()) {
	held, freed, ended := make(chan error, 1), make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- r.db.Write(context.WithoutCancel(r.t.Context()), func(tx *models.Tx) error {
			held <- errors.Join(tx.Exec("SET LOCAL idle_in_transaction_session_timeout = 0").Error, lock(tx))
			<-freed
			return nil
		})
	}()
	free = sync.OnceFunc(func() {
		close(freed)
		testenv.Must(r.t, <-ended)
	})
	r.t.Cleanup(free)
	testenv.Must(r.t, <-held)
	return free
}

func TestWaitingRequestsShareTransactions(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		ids := r.add(200)
		var requests []store.Request
		for _, id := range ids {
			requests = append(requests, appending(id, "x"))
		}
		batches := r.batchesOf(requests...)
		testenv.Equal(t, slices.Concat(batches...), ids)
		testenv.AtMost(t, len(batches), len(ids)/16)
		testenv.Less(t, 1, len(batches))
		for _, id := range ids {
			testenv.Equal(t, r.stored(id), changedOnce)
		}
	})
}

func TestCommandsThatShareSomethingSeeEachOthersResult(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		ids := r.add(3)
		testenv.Equal(t, len(r.batchesOf(appending(ids[0], "a"), appending(ids[0], "b"), appending(ids[0], "c"))), 3)
		testenv.Equal(t, r.stored(ids[0]), `"abc" after 4 events`)

		first, second, other := appending(ids[0], "x"), appending(ids[1], "x"), appending(ids[2], "x")
		first.Locks, second.Locks = []string{"shared"}, []string{"shared"}
		testenv.Equal(t, r.batchesOf(first, second, other), [][]string{{ids[0], ids[2]}, {ids[1]}})

		var holders []string
		taking := func(id string) store.Request {
			request := changing(id, func(change *store.Change, facts store.Facts) {
				holder := facts.Queues["target"].Holder
				holders = append(holders, holder)
				change.Claims = []models.Claim{{ActionID: id, Target: "target", Turn: facts.Now, Held: holder == ""}}
			})
			request.Needs = func(store.State, models.Instant) store.Needs { return store.Needs{Queues: []string{"target"}} }
			return request
		}
		r.batchesOf(taking(ids[0]), taking(ids[1]), taking(ids[2]))
		testenv.Equal(t, holders, []string{"", ids[0], ids[0]})

		// Leaving wakes the next in line.
		leaving := changing(ids[0], func(change *store.Change, _ store.Facts) { change.Claims, change.Enqueue = nil, false })
		testenv.Equal(t, r.batchesOf(leaving), [][]string{{ids[1]}})
	})
}

func TestOneBadCommandHarmsNoOtherAndChangesNothing(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		r.refuseDetail()
		for complaint, spoil := range map[string]func(*store.Request){
			"poisoned": func(bad *store.Request) { *bad = appending(bad.ActionID, "poison") },
			"panic: in Decide": func(bad *store.Request) {
				*bad = changing(bad.ActionID, func(*store.Change, store.Facts) { panic("in Decide") })
			},
			"panic: in Needs": func(bad *store.Request) {
				bad.Needs = func(store.State, models.Instant) store.Needs { panic("in Needs") }
			},
			"with no event": func(bad *store.Request) {
				*bad = changing(bad.ActionID, func(change *store.Change, _ store.Facts) {
					change.Action.Detail, change.Events = "x", nil
				})
			},
			"no such action": func(bad *store.Request) { bad.ActionID = models.NewID(models.ActionIDPrefix, 1) },
		} {
			ids := r.add(3)
			bad := appending(ids[1], "x")
			spoil(&bad)
			errs := r.together(appending(ids[0], "x"), bad, appending(ids[2], "x"))
			testenv.Must(t, errors.Join(errs[0], errs[2]))
			testenv.Contains(t, fmt.Sprint(errs[1]), complaint)
			testenv.Equal(t, []string{r.stored(ids[0]), r.stored(ids[1]), r.stored(ids[2])}, []string{changedOnce, untouched, changedOnce})
			batches, announced := r.effects()
			testenv.Equal(t, slices.Concat(batches...), []string{ids[0], ids[2]})
			testenv.Equal(t, announced, []string{ids[0], ids[2]})
		}
	})
}

func TestALeaseChangesWithNoEventAndWakesNoOne(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		id := r.add(1)[0]
		testenv.Must(t, r.apply(changing(id, func(change *store.Change, _ store.Facts) {
			change.Action.Lease, change.Events, change.Enqueue = "mine", nil, false
		})))
		read, err := r.store.Read(t.Context(), id)
		testenv.Must(t, err)
		batches, announced := r.effects()
		testenv.Equal(t, []any{read.Action.Lease, r.stored(id), len(batches), len(announced)}, []any{"mine", untouched, 0, 0})
	})
}

func TestARequestWhoseCallerHasLeftIsDropped(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		id := r.add(1)[0]
		ctx, leave := context.WithCancel(t.Context())
		resume := r.stall()
		wait := r.start(ctx, appending(id, "abandoned"))
		leave()
		testenv.ErrorIs(t, wait(), context.Canceled)
		resume()
		testenv.Must(t, r.apply(appending(id, "x")))
		testenv.Equal(t, r.stored(id), changedOnce)
	})
}

func TestWhatAnotherSessionHasLockedWaitsAloneAndIsAppliedOnceFreed(t *testing.T) {
	t.Parallel()
	r := newRig(t, dbtest.Postgres(t))
	for name, use := range map[string]func(*store.Request){
		"row":    func(*store.Request) {},
		"lock":   func(request *store.Request) { request.Locks = []string{"lock"} },
		"bucket": func(request *store.Request) { request.Buckets = []string{"bucket"} },
		"target": func(request *store.Request) {
			request.Needs = func(store.State, models.Instant) store.Needs { return store.Needs{Queues: []string{"target"}} }
		},
	} {
		ids := r.add(2)
		free := r.hold(func(tx *models.Tx) error {
			if name == "row" {
				return tx.Exec("UPDATE actions SET reason = 'held' WHERE id = ?", ids[0]).Error
			}
			tx.Lock(name)
			return nil
		})
		var decided atomic.Int32
		locked := changing(ids[0], func(change *store.Change, _ store.Facts) {
			decided.Add(1)
			change.Action.Detail += "x"
		})
		use(&locked)
		resume := r.stall()
		waitForLocked, waitForOther := r.start(t.Context(), locked), r.start(t.Context(), appending(ids[1], "x"))
		resume()
		testenv.Must(t, waitForOther())
		testenv.Must(t, r.apply(appending(ids[1], "y")))
		testenv.Equal(t, []any{name, decided.Load(), r.stored(ids[0])}, []any{name, int32(0), untouched})
		free()
		testenv.Must(t, waitForLocked())
		testenv.Equal(t, []any{name, decided.Load(), r.stored(ids[0])}, []any{name, int32(1), changedOnce})
	}
}

func TestABatchThatWasCutOffIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, dbtest.Postgres(t))
	ids := r.add(2)
	// The session ends as it commits, so the store cannot know whether it did.
	dbtest.Exec(t, r.db, `CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(60); RETURN NULL; END $$`)
	dbtest.Exec(t, r.db, `CREATE CONSTRAINT TRIGGER hang_up AFTER UPDATE ON actions INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()`)
	var decided atomic.Int32
	count := func(change *store.Change, _ store.Facts) { change.Action.Detail = fmt.Sprint(decided.Add(1)) }
	for _, err := range r.together(changing(ids[0], count), changing(ids[1], count)) {
		testenv.True(t, models.Unavailable(err))
	}
	batches, announced := r.effects()
	testenv.Equal(t, []int{int(decided.Load()), len(batches), len(announced)}, []int{2, 0, 0})
}

func TestABatchIsBoundedInBytes(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		ids := r.add(6)
		var requests []store.Request
		for i, kibibytes := range []int{900, 900, 900, 1, 50_000, 900} {
			requests = append(requests, appending(ids[i], "x"))
			requests[i].Bytes = kibibytes << 10
		}
		// A small one passes those that do not fit, and one above the bound goes alone.
		testenv.Equal(t, r.batchesOf(requests...), [][]string{{ids[0], ids[1], ids[3]}, {ids[2], ids[5]}, {ids[4]}})
	})
}

func TestTenantsTakeTurnsWithUrgentWorkFirst(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		// Each name is a tenant's letter and a number. Capitals are urgent.
		names := strings.Fields("a1 a2 a3 b1 A1 A2 b2 c1 B1")
		for n := range 100 {
			names = slices.Insert(names, 3+n, fmt.Sprint("a", 4+n))
		}
		ids := r.add(len(names))
		var requests []store.Request
		for i, name := range names {
			requests = append(requests, appending(ids[i], "x"))
			requests[i].Tenant, requests[i].Urgent = strings.ToLower(name[:1]), name < "a"
		}
		var order []string
		for _, id := range r.batchesOf(requests...)[0][:10] {
			order = append(order, names[slices.Index(ids, id)])
		}
		testenv.Equal(t, strings.Join(order, " "), "A1 B1 A2 a1 b1 c1 a2 b2 a3 a4")
	})
}

func TestEffectsFollowTheirCommit(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		ids := r.add(3)
		var seen []string
		r.onEffect = func(id string) { seen = append(seen, r.stored(id)) }
		testenv.Must(t, r.apply(appending(ids[0], "x")))
		testenv.Equal(t, seen, []string{changedOnce, changedOnce})

		var release func()
		applyIn := func(id string, then error) error {
			return r.db.Write(t.Context(), func(tx *models.Tx) (err error) {
				_, release, err = r.store.ApplyIn(tx, appending(id, "x"))
				return errors.Join(err, then)
			})
		}
		seen = nil
		testenv.ErrorIs(t, applyIn(ids[1], errors.ErrUnsupported), errors.ErrUnsupported)
		testenv.Must(t, applyIn(ids[2], nil))
		testenv.Equal(t, seen, nil)
		release()
		testenv.Equal(t, seen, []string{changedOnce, changedOnce})
		testenv.Equal(t, r.stored(ids[1]), untouched)
	})
}

func TestALockedRowThatIsReplacedHoldsUpNoOtherRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, dbtest.Postgres(t))
	ids := r.add(2)
	free := r.hold(func(tx *models.Tx) error {
		return tx.Exec("UPDATE actions SET reason = 'held' WHERE id = ?", ids[0]).Error
	})
	resume := r.stall()
	request := adding(func(*store.Change) {})
	request.Replaces = ids[0]
	replacing := r.start(t.Context(), request)
	other := r.start(t.Context(), appending(ids[1], "x"))
	resume()
	testenv.Must(t, other())
	free()
	testenv.Must(t, replacing())
}
