package models

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"
)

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
