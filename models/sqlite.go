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
		writer: writer, reader: reader, dialect: sqliteDialect{behind: new(atomic.Int64)}, storage: storage{folder: filepath.Dir(path)},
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

// CopyFile writes one moment of an SQLite database to a new file, and blocks no other process.
func (db *DB) CopyFile(ctx context.Context, path string) error {
	// SQLite would create the file readable by everyone.
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return db.writer.WithContext(ctx).Exec("VACUUM INTO ?", path).Error
}

// CheckFile reads every page and index of an SQLite database.
func (db *DB) CheckFile(ctx context.Context) error {
	var verdict string
	if err := db.Read(ctx).Raw("PRAGMA integrity_check(1)").Scan(&verdict).Error; err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("the database file is damaged: %s", verdict)
	}
	return nil
}
