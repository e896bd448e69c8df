// Package models holds the database: its rows, connections and migrations.
// Every difference between PostgreSQL and SQLite lives here.
package models

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

// DB is a migrated database of either kind.
type DB struct {
	// SQLite has one writing connection and a pool of readers. In PostgreSQL the two are one pool.
	writer, reader *gorm.DB
	dialect        dialect
	// secretCheck is set by Fence.
	secretCheck string
	// inside is set by Tx.View.
	inside  *Tx
	storage storage
	reads   readLine
}

// dialect is what the two databases do differently. Batch says what each of its methods is for.
type dialect interface {
	begin() []statement
	beginSnapshot() []statement
	exclude() []statement
	useIndexes() []statement
	clock(now *Instant) statement
	lock(names []string) []statement
	lockShared(name string) []statement
	tryLock(names []string, taken map[string]bool) []statement
	// lockingSuffix is appended to a SELECT whose rows must stay as they are until commit.
	lockingSuffix(wait bool) string
	// translate writes out the placeholders and lists of a statement that suits both databases.
	translate(s statement) statement
	insert(table string, columns []*column, rows []reflect.Value, onConflict string) []statement
	// update finds each row by the first of the columns.
	update(table string, columns []*column, rows []reflect.Value) []statement
	insertEvents(events []LoggedEvent) []statement
	placeEvents(ids []int64, first int64) []statement
	// send runs statements in order, up to the first that fails.
	send(ctx context.Context, conn *sql.Conn, statements []statement) error
}

func gormConfig() *gorm.Config {
	// gorm's logger would print queries together with their values.
	return &gorm.Config{Logger: logger.Discard, SkipDefaultTransaction: true}
}

// Read returns a handle for queries that change nothing.
func (db *DB) Read(ctx context.Context) *gorm.DB { return db.reader.WithContext(ctx) }

// Send runs a batch on a handle from Read, in a snapshot or in a transaction.
func Send(db *gorm.DB, b *Batch) error {
	ctx := db.Statement.Context
	if conn, inside := db.Statement.ConnPool.(*txConn); inside {
		return conn.send(ctx, b.statements(conn.dialect))
	}
	conn, err := db.ConnPool.(*sql.DB).Conn(ctx)
	if err != nil {
		return err
	}
	var d dialect = postgresDialect{}
	if db.Name() != "postgres" {
		d = sqliteDialect{behind: new(atomic.Int64)}
	}
	return errors.Join(d.send(ctx, conn, b.statements(d)), conn.Close())
}

// Rows is Load for one query that is sent at once. It reads many rows several times as fast as gorm does.
func Rows[Row any](db *gorm.DB, from string, args ...any) (rows []Row, err error) {
	var b Batch
	Load(&b, &rows, from, args...)
	err = Send(db, &b)
	return rows, err
}

// Now reads the database's clock, the only one that deadlines and leases go by.
func (db *DB) Now(ctx context.Context) (now Instant, err error) {
	if local, ok := db.dialect.(sqliteDialect); ok {
		return local.now(), nil
	}
	var b Batch
	b.Clock(&now)
	err = Send(db.Read(ctx), &b)
	return now, err
}

// Ping reports whether the database answers, and would take this process's writes.
func (db *DB) Ping(ctx context.Context) error {
	if fault := db.StorageFault(); fault != "" {
		return fault
	}
	var b Batch
	b.Exec("SELECT 1")
	b.add(func(dialect) []statement { return db.fence() })
	return Send(db.Read(ctx), &b)
}

// Close closes every connection.
func (db *DB) Close() error { return errors.Join(closePool(db.reader), closePool(db.writer)) }

func closePool(db *gorm.DB) error {
	pool, err := db.DB()
	if err != nil {
		return err
	}
	return pool.Close()
}

// Find returns the first row of a query, or nil if there is none.
func Find[Row any](query *gorm.DB) (*Row, error) {
	var rows []Row
	if err := query.Limit(1).Find(&rows).Error; err != nil || len(rows) == 0 {
		return nil, err
	}
	return &rows[0], nil
}

// Embedded reports whether the database is SQLite.
func (db *DB) Embedded() bool {
	_, embedded := db.dialect.(sqliteDialect)
	return embedded
}

// Survey is Snapshot for queries whose best plan depends on their values, such as a range of ids that may hold a day or a year.
func (db *DB) Survey(ctx context.Context, fn func(view *gorm.DB) error) error {
	return db.Snapshot(ctx, func(view *gorm.DB) error {
		if !db.Embedded() {
			// PostgreSQL would settle on one plan for all values, and compile a query for longer than it runs.
			err := view.Exec("SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)").Error
			if err != nil {
				return err
			}
		}
		return fn(view)
	})
}

// MatchedRule is the condition that an action's terms name a rule.
func MatchedRule(db *gorm.DB, rule string) clause.Expr {
	if db.Name() == "postgres" {
		// jsonb refuses a NUL, which a reason may hold.
		return gorm.Expr(`CAST(REPLACE(terms, '\u0000', '\ufffd') AS jsonb) -> 'rules' @> to_jsonb(CAST(? AS TEXT))`, rule)
	}
	return gorm.Expr("EXISTS (SELECT 1 FROM json_each(terms, '$.rules') WHERE value = ?)", rule)
}

//go:embed migrations
var migrations embed.FS

func migrate(ctx context.Context, pool *sql.DB, dialect goose.Dialect, folder string) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, pool, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate the database: %w", err)
	}
	current, known, err := provider.GetVersions(ctx)
	if err == nil && current > known {
		err = fmt.Errorf("the database has schema version %d, and this build knows only %d: upgrade Twokey", current, known)
	}
	return err
}

// rollbackTimeout bounds a courtesy. A connection that cannot roll back is closed, which does the same.
const rollbackTimeout = 2 * time.Second

// ErrSecretRotated is what every write returns in a process that has outlived its secret.
var ErrSecretRotated = errors.New("the secret has been rotated; restart this process with the new one")

// Tx is a transaction, for gorm's queries and for batches. Once a statement has failed, nothing commits.
type Tx struct {
	*gorm.DB
	conn *txConn
	now  Instant
}

// Write runs fn in a transaction, and commits if it returns nil.
// Inside fn, use tx alone: waiting for a second connection can deadlock.
func (db *DB) Write(ctx context.Context, fn func(tx *Tx) error) error {
	return db.WriteBetween(ctx, &Batch{}, &Batch{}, fn)
}

// WriteBetween is Write with one batch that is sent along with BEGIN, and one, which fn may add to, along with COMMIT.
func (db *DB) WriteBetween(ctx context.Context, first, last *Batch, fn func(tx *Tx) error) error {
	if tx := db.inside; tx != nil {
		if err := tx.Send(first); err != nil {
			return err
		}
		if err := fn(tx); err != nil {
			return err
		}
		return tx.Send(last)
	}
	err := db.transact(ctx, db.writer, slices.Concat(db.dialect.begin(), db.fence(), first.statements(db.dialect)), last, fn)
	db.storage.note(err)
	return err
}

// Snapshot runs fn against one unchanging view of the database, and blocks no writer.
func (db *DB) Snapshot(ctx context.Context, fn func(view *gorm.DB) error) error {
	if db.inside != nil {
		return fn(db.Read(ctx))
	}
	return db.transact(ctx, db.reader, db.dialect.beginSnapshot(), &Batch{}, func(tx *Tx) error { return fn(tx.DB) })
}

func (db *DB) transact(ctx context.Context, pool *gorm.DB, opening []statement, last *Batch, fn func(tx *Tx) error) error {
	conn, err := pool.ConnPool.(*sql.DB).Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // This only returns it to the pool.
	tx := &Tx{DB: pool.WithContext(ctx), conn: &txConn{conn: conn, dialect: db.dialect}}
	tx.Statement.ConnPool = tx.conn
	committed := false
	defer func() {
		if !committed {
			tx.conn.rollback(ctx)
		}
	}()
	if err := tx.conn.send(ctx, opening); err != nil {
		return err
	}
	// The first failure is the cause of whatever fn makes of those that follow.
	if err := fn(tx); err != nil && (tx.conn.err == nil || errors.Is(err, tx.conn.err)) {
		return err
	}
	err = tx.conn.send(ctx, append(last.statements(db.dialect), statement{sql: "COMMIT"}))
	committed = err == nil
	return err
}

// Fence makes every write fail once the deployment has another secret check. Call it before db is shared.
func (db *DB) Fence(secretCheck string) { db.secretCheck = secretCheck }

// fence opens a write. In PostgreSQL its lock on the table lasts until
// commit, so a write ends before a rotation begins, or else sees it.
func (db *DB) fence() []statement {
	if db.secretCheck == "" {
		return nil
	}
	return []statement{{sql: "SELECT secret_check FROM deployment", scan: func(row Scanner) error {
		var stored string
		if err := row.Scan(&stored); err != nil || stored == db.secretCheck {
			return err
		}
		return ErrSecretRotated
	}}}
}

// Send runs a batch in the transaction.
func (tx *Tx) Send(b *Batch) error { return Send(tx.DB, b) }

// Now returns the transaction's one timestamp. The database's clock is read at
// the first call, so take locks first: time spent waiting for them must count.
func (tx *Tx) Now() (Instant, error) {
	var b Batch
	if tx.now == 0 {
		b.Clock(&tx.now)
	}
	err := tx.Send(&b)
	return tx.now, err
}

// Lock is the Batch's. If it fails, so does every later statement, and the transaction.
func (tx *Tx) Lock(names ...string) {
	var b Batch
	b.Lock(names...)
	_ = tx.Send(&b)
}

// LockShared is the Batch's, and fails as Lock does.
func (tx *Tx) LockShared(name string) {
	var b Batch
	b.LockShared(name)
	_ = tx.Send(&b)
}

// Try runs fn, and undoes what it wrote if it returns an error. The transaction goes on.
func (tx *Tx) Try(fn func() error) error {
	if err := tx.Exec("SAVEPOINT try").Error; err != nil {
		return err
	}
	err := fn()
	if err != nil {
		tx.Exec("ROLLBACK TO SAVEPOINT try") // If this fails, so does the next statement.
	}
	return cmp.Or(tx.Exec("RELEASE SAVEPOINT try").Error, err)
}

// Exclude waits for the writes of every other process, and holds off new ones until the transaction ends.
func (tx *Tx) Exclude() error { return tx.conn.send(tx.Statement.Context, tx.conn.dialect.exclude()) }

// View returns a database that works inside the transaction, and so sees what it has not yet committed. Do not close it.
func (tx *Tx) View() *DB {
	return &DB{writer: tx.DB, reader: tx.DB, dialect: tx.conn.dialect, inside: tx}
}

// txConn is a transaction's connection. It remembers the first failure, since SQLite would go on and commit the rest.
type txConn struct {
	conn    *sql.Conn
	dialect dialect
	err     error
}

func (c *txConn) send(ctx context.Context, statements []statement) error {
	if c.err == nil && len(statements) > 0 {
		c.err = c.dialect.send(ctx, c.conn, statements)
	}
	return c.err
}

func (c *txConn) rollback(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	if _, err := c.conn.ExecContext(ctx, "ROLLBACK"); err != nil {
		_ = c.conn.Raw(func(any) error { return driver.ErrBadConn }) // This is how database/sql is told to close it.
	}
}

func (c *txConn) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return c.conn.PrepareContext(ctx, query)
}

func (c *txConn) ExecContext(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	if c.err == nil {
		result, c.err = c.conn.ExecContext(ctx, query, args...)
	}
	return result, c.err
}

func (c *txConn) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	if c.err == nil {
		rows, c.err = c.conn.QueryContext(ctx, query, args...)
	}
	return rows, c.err
}

func (c *txConn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row := c.conn.QueryRowContext(ctx, query, args...)
	c.err = cmp.Or(c.err, row.Err())
	return row
}
