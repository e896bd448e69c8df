// Package models holds the database: its rows, connections and migrations.
// Every difference between PostgreSQL and SQLite lives here.
package models

import (
	"context"
	"database/sql"
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// DB is a migrated database of either kind.
type DB struct {
	// SQLite has one writing connection and a pool of readers. In PostgreSQL the two are one pool.
	writer, reader *gorm.DB
	dialect        dialect
	turns          *turns
	// secretCheck is set by Fence.
	secretCheck string
	// inside is set by Tx.View.
	inside  *Tx
	storage storage
}

// dialect is what the two databases do differently.
type dialect interface {
	now(db *gorm.DB) (Instant, error)
	begin() string
	// send runs statements in order, up to the first that fails.
	send(ctx context.Context, conn *sql.Conn, batch []statement) error
	lock(tx *Tx, shared bool, name string)
	// lockingSuffix is appended to a SELECT whose rows must stay as they are until commit.
	lockingSuffix(skipLocked bool) string
	snapshotOptions() *sql.TxOptions
	exclude(db *gorm.DB) error
	// lastID is an expression for the id that the last insert generated.
	lastID() string
	placeEvents(tx *Tx, ids []int64, first int64, hashes []TreeHash)
}

func gormConfig() *gorm.Config {
	// gorm's logger would print queries together with their values.
	return &gorm.Config{Logger: logger.Discard, SkipDefaultTransaction: true}
}

// Read returns a handle for queries that change nothing.
func (db *DB) Read(ctx context.Context) *gorm.DB { return db.reader.WithContext(ctx) }

// Write runs fn in a transaction, and commits if it returns nil.
// Inside fn, use tx alone: waiting for a second connection can deadlock.
func (db *DB) Write(ctx context.Context, fn func(tx *Tx) error) error {
	if db.inside != nil {
		return fn(db.inside)
	}
	pass, err := db.turns.take(ctx)
	if err != nil {
		return err
	}
	defer pass()
	pool, err := db.writer.DB()
	if err != nil {
		return err
	}
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // This only returns it to the pool.

	p := &pipeline{ctx: ctx, conn: conn, dialect: db.dialect}
	tx := &Tx{DB: db.writer.WithContext(ctx), pipeline: p, stored: map[string][]any{}}
	tx.Statement.ConnPool = p
	tx.Queue(db.dialect.begin())
	if db.secretCheck != "" {
		p.queue(db.fence())
	}
	err = p.run(func() error { return fn(tx) })
	db.storage.note(err)
	return err
}

// Snapshot runs fn against one unchanging view of the database, and blocks no writer.
func (db *DB) Snapshot(ctx context.Context, fn func(view *gorm.DB) error) error {
	if db.inside != nil {
		return fn(db.Read(ctx))
	}
	return db.reader.WithContext(ctx).Transaction(fn, db.dialect.snapshotOptions())
}

// Now reads the database's clock, the only one that deadlines and leases go by.
func (db *DB) Now(ctx context.Context) (Instant, error) { return db.dialect.now(db.Read(ctx)) }

// Ping reports whether the database answers, and would take this process's writes.
func (db *DB) Ping(ctx context.Context) error {
	if fault := db.StorageFault(); fault != "" {
		return fault
	}
	if db.secretCheck == "" {
		return db.Read(ctx).Exec("SELECT 1").Error
	}
	return askNow(db.Read(ctx), db.fence())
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
