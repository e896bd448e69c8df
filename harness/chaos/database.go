package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libtnb/sqlite"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/models"
)

// These races and faults strike inside a transaction, which may carry the changes of many actions.
// They use only the database's own means: a trigger, locks, and PostgreSQL's wait for a standby.

// Every change of an action writes an event, so a trigger on events meets them all. An action's events are refused
// while chaos_poison names it. In PostgreSQL, any transaction that writes one lingers while chaos_linger has a row.
const (
	poisonTable = "CREATE TABLE chaos_poison (action_id TEXT PRIMARY KEY, ends_ms BIGINT NOT NULL);"

	sqliteTrigger = `CREATE TRIGGER chaos AFTER INSERT ON events
		WHEN EXISTS (SELECT 1 FROM chaos_poison WHERE action_id = NEW.action_id AND ends_ms > 1000 * unixepoch('subsec'))
		BEGIN SELECT RAISE(ABORT, 'the action is poisoned'); END`

	postgresTrigger = `CREATE TABLE chaos_linger ();
		CREATE FUNCTION chaos() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF EXISTS (SELECT FROM chaos_poison
				WHERE action_id = NEW.action_id COLLATE "default" AND ends_ms > 1000 * extract(epoch FROM clock_timestamp())) THEN
				RAISE EXCEPTION 'the action is poisoned';
			END IF;
			WHILE EXISTS (SELECT FROM chaos_linger) LOOP PERFORM pg_sleep(0.05); END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER chaos AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION chaos()`
)

const (
	// sqliteWait is how long the harness waits for SQLite's write lock in one try.
	sqliteWait = 50 * time.Millisecond
	// cutsPerFault is how many transactions one fault cuts off, at least.
	cutsPerFault = 3
)

// installTrigger opens the harness's own way into the database, and arms nothing yet.
func (r *rig) installTrigger(ctx context.Context) (err error) {
	trigger := sqliteTrigger
	if r.stage.Postgres != nil {
		trigger = postgresTrigger
		r.db, err = sql.Open("pgx", r.stage.Postgres.URL)
	} else {
		file := app.DatabaseFile(filepath.Join(r.stage.Dir, "twokey-data"))
		r.db, err = sql.Open(sqlite.DriverName, fmt.Sprintf("file:%s?_txlock=immediate&_pragma=busy_timeout(%d)", file, sqliteWait.Milliseconds()))
	}
	if err != nil {
		return err
	}
	r.db.SetMaxIdleConns(0) // An idle connection would not outlive a restart of PostgreSQL.
	return errors.Join(r.exec(ctx, poisonTable), r.exec(ctx, trigger))
}

// exec tries a statement again for as long as the database is locked or out of reach.
func (r *rig) exec(ctx context.Context, statement string, args ...any) error {
	for deadline := time.Now().Add(patience); ; {
		_, err := r.db.ExecContext(ctx, statement, args...)
		if err == nil || !models.Unavailable(err) || time.Now().After(deadline) || !pause(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// poison is the time during which the database refuses one action's events.
type poison struct {
	once sync.Once
	ends atomic.Pointer[time.Time]
	// refused is true once a request about the action has failed for it.
	refused atomic.Bool
}

// poisonKey finds the poison in the context of the poisoned action's own requests.
type poisonKey struct{}

// excused reports whether a request that got a 500 was about an action that was poisoned when the request was sent.
func excused(ctx context.Context, sent time.Time, status int) bool {
	dose, ok := ctx.Value(poisonKey{}).(*poison)
	if !ok || status != http.StatusInternalServerError {
		return false
	}
	if ends := dose.ends.Load(); ends == nil || sent.After(*ends) {
		return false
	}
	dose.refused.Store(true)
	return true
}

// poisoned has the database refuse the action's changes for one to three seconds. contest says from when, by calling begin,
// which reports whether the poison took hold. Every other action in the same transactions must go on as if nothing were wrong.
func poisoned(contest func(p *play, ctx context.Context, r *review, begin func() bool)) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.ownOrder() // Actions on one order may change each other.
		dose, length := &poison{}, time.Second+p.upTo(2*time.Second)
		ctx = context.WithValue(ctx, poisonKey{}, dose)
		p.submit(ctx)
		r := p.parked(ctx)
		if r == nil {
			return
		}
		id := p.id
		contest(p, ctx, r, func() (took bool) {
			dose.once.Do(func() {
				ends := time.Now().Add(length)
				dose.ends.Store(&ends)
				p.troubled(ends.Add(lease))
				soon, cancel := context.WithTimeout(ctx, length/2)
				defer cancel()
				// If a fault keeps the harness from the database, this is an ordinary refund.
				took = p.exec(soon, "INSERT INTO chaos_poison VALUES ($1, $2)", id, ends.UnixMilli()) == nil && time.Now().Before(ends)
			})
			return took
		})
		p.finish(ctx)
		if dose.refused.Load() {
			p.happened()
		}
	}
}

func (p *play) poisonVotes(ctx context.Context, r *review, begin func() bool) {
	begin()
	p.approve(ctx, r, "sam", "fay")
}

// poisonCommit aims at the transaction that commits the action to run.
func (p *play) poisonCommit(ctx context.Context, r *review, begin func() bool) {
	p.onRead(func(*http.Request) {
		if begin() {
			p.happened()
		}
	})
	p.approve(ctx, r, "sam", "fay")
}

// poisonResult aims at the transaction that records the shop's answer.
func (p *play) poisonResult(ctx context.Context, r *review, begin func() bool) {
	p.onCall(func(perform func() int) int {
		status := perform()
		if begin() {
			p.happened()
		}
		return status
	})
	p.approve(ctx, r, "sam", "fay")
}

func (r *rig) transactionFaults() []fault {
	inside := func(name string, lock sync.Locker, harm func(context.Context) (healing, error)) fault {
		return fault{name: name, aim: func(*rand.Rand) blow { return blow{lock: lock, inTransaction: true, harm: harm} }}
	}
	if r.stage.Postgres == nil {
		server := r.servers[0]
		return []fault{inside("database locked by another process", server, r.lockSQLite), inside("server killed in a write", server, r.killInWrite)}
	}
	const reload = "SELECT pg_reload_conf()"
	return []fault{
		inside("rows locked by another session", &r.postgres, r.lockRows),
		inside("backend ended after it had written", &r.postgres,
			r.cutOff("PgSleep", []string{"INSERT INTO chaos_linger DEFAULT VALUES"}, []string{"DELETE FROM chaos_linger"})),
		// A commit that waits for a standby is already durable, and its client has not been told.
		inside("commit never acknowledged", &r.postgres, r.cutOff("SyncRep",
			[]string{"ALTER SYSTEM SET synchronous_standby_names = 'absent'", reload},
			[]string{"ALTER SYSTEM RESET synchronous_standby_names", reload})),
	}
}

// underLoad repeats try until it hits. It starts refunds meanwhile, since the storm holds its own back for the next fault.
func (r *rig) underLoad(ctx context.Context, try func() (hit bool, err error)) error {
	var fed time.Time
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && pause(ctx, 5*time.Millisecond); {
		if time.Since(fed) > time.Second {
			fed = time.Now()
			for _, p := range r.plain(4, reviewed, tool{conditional: true}) {
				r.extras.Go(func() {
					ctx, cancel := context.WithTimeout(ctx, patience)
					defer cancel()
					p.submit(ctx)
					p.finish(ctx)
				})
			}
		}
		if hit, err := try(); hit || err != nil {
			return err
		}
	}
	return errors.Join(errors.New("a fault found no transaction to strike"), ctx.Err())
}

// cutOff has transactions stop at one of PostgreSQL's wait events, and terminates the backends that do.
func (r *rig) cutOff(waitEvent string, arm, disarm []string) func(context.Context) (healing, error) {
	return func(ctx context.Context) (healing, error) {
		conn, err := r.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		run := func(statements []string) (err error) {
			for _, statement := range statements {
				err = errors.Join(err, r.exec(context.WithoutCancel(ctx), statement))
			}
			return err
		}
		total := 0
		if err = run(arm); err == nil {
			err = r.underLoad(ctx, func() (bool, error) {
				var cut int
				err := conn.QueryRowContext(ctx, `SELECT COUNT(*) FILTER (WHERE pg_terminate_backend(pid))
					FROM pg_stat_activity WHERE wait_event = $1 AND backend_type = 'client backend'`, waitEvent).Scan(&cut)
				total += cut
				return total >= cutsPerFault, err
			})
		}
		return func(context.Context) error { return nil }, errors.Join(err, run(disarm), conn.Close())
	}
}

// lockRows holds about half of the open actions.
func (r *rig) lockRows(ctx context.Context) (healing, error) {
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	err = r.underLoad(ctx, func() (hit bool, err error) {
		err = tx.QueryRowContext(ctx, `SELECT COUNT(*) > 0 FROM (SELECT FROM actions
			WHERE status IN ('pending', 'approved', 'running') AND random() < 0.5 FOR UPDATE SKIP LOCKED) AS held`).Scan(&hit)
		return hit, err
	})
	if err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return func(context.Context) error { return tx.Rollback() }, nil
}

// takeWriteLock returns nil if another process holds SQLite's write lock.
func (r *rig) takeWriteLock(ctx context.Context) (*sql.Tx, error) {
	tx, err := r.db.BeginTx(ctx, nil)
	if models.Unavailable(err) {
		return nil, nil
	}
	return tx, err
}

func (r *rig) lockSQLite(ctx context.Context) (healing, error) {
	var tx *sql.Tx
	err := r.underLoad(ctx, func() (hit bool, err error) {
		tx, err = r.takeWriteLock(ctx)
		return tx != nil, err
	})
	return func(context.Context) error { return tx.Rollback() }, err
}

// killInWrite freezes the server again and again, until it is caught with the write lock.
func (r *rig) killInWrite(ctx context.Context) (healing, error) {
	server := r.servers[0]
	return server.restart, r.underLoad(ctx, func() (bool, error) {
		defer server.freeze()()
		switch tx, err := r.takeWriteLock(ctx); {
		case err != nil:
			return false, err
		case tx != nil:
			return false, tx.Rollback()
		}
		return true, server.kill()
	})
}
