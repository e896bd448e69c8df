package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/libtnb/sqlite"
	"github.com/pressly/goose/v3"
	"gorm.io/gorm"
)

const sqliteReaders = 4

// OpenSQLite opens or creates a database file and migrates it. Several processes may have it open.
func OpenSQLite(ctx context.Context, path string) (_ *DB, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	// One process at a time creates the file, switches it to WAL and migrates it.
	opening := flock.New(path + ".lock")
	if _, err := opening.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	defer func() { err = errors.Join(err, opening.Unlock()) }()

	// SQLite would create the file readable by everyone.
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	writer, pool, err := openSQLitePool(path, 1,
		"_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)&_pragma=secure_delete(1)")
	if err != nil {
		return nil, err
	}
	if err := migrate(ctx, pool, goose.DialectSQLite3, "sqlite"); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	reader, _, err := openSQLitePool(path, sqliteReaders, "_pragma=query_only(1)")
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return &DB{
		writer: writer, reader: reader, dialect: sqliteDialect{behind: new(atomic.Int64)}, turns: newTurns(1), storage: storage{folder: filepath.Dir(path)},
	}, nil
}

func openSQLitePool(path string, size int, options string) (*gorm.DB, *sql.DB, error) {
	source := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: "_pragma=busy_timeout(10000)&" + options}
	pool := sql.OpenDB(&preparingConnector{source: source.String()})
	pool.SetMaxOpenConns(size)
	pool.SetMaxIdleConns(size)
	db, err := gorm.Open(sqlite.New(sqlite.Config{Conn: pool}), gormConfig())
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("open %s: %w", path, err), pool.Close())
	}
	return db, pool, nil
}

// sqliteDialect needs no locks: a write transaction already excludes all others.
type sqliteDialect struct {
	// behind is how far the clock has been set back, as a time.Duration.
	behind *atomic.Int64
}

// SetClockBack has an SQLite database take the time to be that much earlier. It is how the demo plays its past.
func (db *DB) SetClockBack(by time.Duration) {
	if d, ok := db.dialect.(sqliteDialect); ok {
		d.behind.Store(int64(by))
	}
}

// now is this machine's clock, which is also SQLite's. In a write it is read once the lock is held.
func (d sqliteDialect) now(db *gorm.DB) (_ Instant, err error) {
	if p, inWrite := db.Statement.ConnPool.(*pipeline); inWrite {
		err = p.flush()
	}
	return InstantOf(time.Now().Add(-time.Duration(d.behind.Load()))), err
}

func (sqliteDialect) send(ctx context.Context, conn *sql.Conn, batch []statement) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Queued statements are short, and an interrupted COMMIT would leave its outcome in doubt.
	ctx = context.WithoutCancel(ctx)
	for _, s := range batch {
		if err := s.run(ctx, conn, false); err != nil {
			return err
		}
	}
	return nil
}

func (sqliteDialect) begin() string                   { return "BEGIN IMMEDIATE" }
func (sqliteDialect) lock(*Tx, bool, string)          {}
func (sqliteDialect) lockingSuffix(bool) string       { return "" }
func (sqliteDialect) snapshotOptions() *sql.TxOptions { return nil }
