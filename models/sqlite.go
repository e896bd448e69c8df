package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"
	"github.com/libtnb/sqlite"
	"github.com/pressly/goose/v3"
	"gorm.io/gorm"

	"github.com/twokey/twokey/internal/canon"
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

// sqliteDialect needs no locks, since a write transaction already excludes all others.
// It has no round trips to save either, so it runs one prepared statement for each row.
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

// now reads this machine's clock, which is also SQLite's.
func (d sqliteDialect) now() Instant {
	return InstantOf(time.Now().Add(-time.Duration(d.behind.Load())))
}

// clock has no SQL, and only keeps its place among the statements.
func (d sqliteDialect) clock(now *Instant) statement {
	return statement{scan: func(Scanner) error {
		*now = d.now()
		return nil
	}}
}

func (sqliteDialect) begin() []statement                            { return []statement{{sql: "BEGIN IMMEDIATE"}} }
func (sqliteDialect) beginSnapshot() []statement                    { return []statement{{sql: "BEGIN"}} }
func (sqliteDialect) exclude() []statement                          { return nil }
func (sqliteDialect) useIndexes() []statement                       { return nil }
func (sqliteDialect) lock([]string) []statement                     { return nil }
func (sqliteDialect) lockShared(string) []statement                 { return nil }
func (sqliteDialect) tryLock([]string, map[string]bool) []statement { return nil }
func (sqliteDialect) lockingSuffix(bool) string                     { return "" }

var inSQLite = translator(strings.NewReplacer("IN ?", "IN (SELECT value FROM json_each(?))", "list(?)", "json_each(?) AS list").Replace)

func (sqliteDialect) translate(s statement) statement {
	s.sql, s.args = inSQLite(s.sql), slices.Clone(s.args)
	for i, arg := range s.args {
		if list, ok := arg.([]string); ok {
			text, _ := json.Marshal(list, jsontext.AllowInvalidUTF8(true)) // Strings always have a JSON form.
			s.args[i] = string(text)
		}
	}
	return s
}

func forEachRow(sql string, columns []*column, rows []reflect.Value) []statement {
	return collect(rows, func(row reflect.Value) statement {
		return statement{sql: sql, args: collect(columns, func(c *column) any { return c.value(row) })}
	})
}

func (sqliteDialect) insert(table string, columns []*column, rows []reflect.Value, onConflict string) []statement {
	names, marks := strings.Join(namesOf(columns), ", "), "?"+strings.Repeat(", ?", len(columns)-1)
	return forEachRow("INSERT INTO "+table+" ("+names+") VALUES ("+marks+") "+onConflict, columns, rows)
}

func (sqliteDialect) update(table string, columns []*column, rows []reflect.Value) []statement {
	key, changed := columns[:1], columns[1:]
	return forEachRow("UPDATE "+table+" SET "+strings.Join(namesOf(changed), " = ?, ")+" = ? WHERE id = ?", slices.Concat(changed, key), rows)
}

func (sqliteDialect) insertEvents(events []LoggedEvent) (statements []statement) {
	for _, e := range events {
		statements = append(statements, statement{
			sql: "INSERT INTO events (action_id, body, seal) VALUES (?, ?, ?)", args: []any{e.ActionID, e.Body, e.Seal},
		})
		if e.Payload != nil {
			statements = append(statements, statement{
				sql: "INSERT INTO payloads (event_id, salt, body) VALUES (last_insert_rowid(), ?, ?)", args: []any{e.Payload.Salt, e.Payload.Body},
			})
		}
	}
	return statements
}

func (sqliteDialect) placeEvents(ids []int64, first int64) []statement {
	return []statement{{
		sql:  "UPDATE events SET position = ? + placed.key FROM json_each(?) AS placed WHERE events.id = placed.value",
		args: []any{first, string(canon.Marshal(ids))},
	}}
}

func (sqliteDialect) send(ctx context.Context, conn *sql.Conn, statements []statement) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// These statements are short, and an interrupted COMMIT would leave its outcome in doubt.
	ctx = context.WithoutCancel(ctx)
	for _, s := range statements {
		if err := runOnSQLite(ctx, conn, s); err != nil {
			return s.failed(err)
		}
	}
	return nil
}

func runOnSQLite(ctx context.Context, conn *sql.Conn, s statement) (err error) {
	if s.sql == "" {
		return s.scan(nil)
	}
	if s.scan == nil {
		_, err := conn.ExecContext(ctx, s.sql, s.args...)
		return err
	}
	rows, err := conn.QueryContext(ctx, s.sql, s.args...)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = s.scan(rows)
	}
	return errors.Join(err, rows.Err(), rows.Close())
}
