// Package models holds the database: its rows, connections and migrations.
// Every difference between PostgreSQL and SQLite lives here.
package models

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"sync/atomic"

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
