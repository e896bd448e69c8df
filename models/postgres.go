package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
)

const (
	postgresPoolSize   = 10
	preparedStatements = 256
	connectTimeout     = 3 * time.Second
	migrationPoll      = 25 * time.Millisecond
)

// OpenPostgres connects to PostgreSQL and migrates it.
func OpenPostgres(ctx context.Context, url string) (*DB, error) {
	pool, err := postgresPool(ctx, url)
	if err != nil {
		return nil, err
	}
	return openPostgres(ctx, pool)
}

func postgresPool(ctx context.Context, url string) (*sql.DB, error) {
	config, err := postgresConfig(ctx, url)
	if err != nil {
		return nil, err
	}
	pool := openWatched(*config)
	pool.SetMaxOpenConns(postgresPoolSize)
	pool.SetMaxIdleConns(postgresPoolSize)
	return pool, nil
}

func openPostgres(ctx context.Context, pool *sql.DB) (*DB, error) {
	if err := migratePostgres(ctx, pool); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), gormConfig())
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return &DB{writer: db, reader: db, dialect: postgresDialect{}}, nil
}

// PostgresIsSetUp reports whether a database holds a deployment. Unlike OpenPostgres, it changes nothing.
func PostgresIsSetUp(ctx context.Context, url string) (setUp bool, err error) {
	pool, err := postgresPool(ctx, url)
	if err != nil {
		return false, err
	}
	err = pool.QueryRowContext(ctx, "SELECT to_regclass('deployment') IS NOT NULL").Scan(&setUp)
	return setUp, errors.Join(err, pool.Close())
}

func postgresConfig(ctx context.Context, url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's message can quote the URL, password and all.
		return nil, errors.New("the database URL is not valid; it should look like postgres://user:password@host:5432/twokey")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return config, nil
	}
	// pgx allocates both caches in full for each connection, and this mode uses only the first.
	config.StatementCacheCapacity, config.DescriptionCacheCapacity = min(config.StatementCacheCapacity, preparedStatements), 0
	if strings.Contains(url, "default_query_exec_mode") {
		return config, nil
	}
	pooled, err := behindPooler(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	if pooled {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec // A prepared statement would be left on someone else's connection.
	}
	return config, nil
}

// behindPooler goes by the process id that a connection is greeted with, which a pooler makes up.
func behindPooler(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*config.ConnectTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	var backend int64
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&backend)
	pooled := backend != int64(conn.PgConn().PID())
	return pooled, errors.Join(err, conn.Close(ctx))
}

// migratePostgres lets one process migrate while the others wait. They hold no connection meanwhile,
// or behind a pooler they could take the one that it needs.
func migratePostgres(ctx context.Context, pool *sql.DB) error {
	for {
		if locked, err := migrateIfFree(ctx, pool); locked || err != nil {
			return err
		}
		select {
		case <-time.After(migrationPoll):
		case <-ctx.Done():
			return fmt.Errorf("wait for another process to migrate: %w", ctx.Err())
		}
	}
}

// migrateIfFree holds the lock in a transaction beside those of the migrations,
// since a pooler would leave a session's lock on someone else's connection.
func migrateIfFree(ctx context.Context, pool *sql.DB) (locked bool, err error) {
	tx, err := pool.BeginTx(ctx, nil)
	if err != nil {
		return false, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	defer func() { err = errors.Join(err, tx.Commit()) }()
	err = tx.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock(hashtextextended('twokey migrations', 0))
		FROM set_config('idle_in_transaction_session_timeout', '0', true)`).Scan(&locked)
	if err != nil || !locked {
		return false, err
	}
	return true, migrate(ctx, pool, goose.DialectPostgres, "postgres")
}

// postgresDialect keeps nothing in a session: settings and locks end with their transaction, so it works behind a pooler.
type postgresDialect struct{}

// limitIdling keeps a process that freezes inside a transaction from keeping its locks.
const limitIdling = "SET LOCAL idle_in_transaction_session_timeout = '10s'"

func (postgresDialect) begin() []statement { return []statement{{sql: "BEGIN"}, {sql: limitIdling}} }

func (postgresDialect) beginSnapshot() []statement {
	return []statement{{sql: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}, {sql: limitIdling}}
}

func (postgresDialect) exclude() []statement {
	return []statement{
		// Others queue behind a lock that is waited for, so a long pg_dump must not be waited out.
		{sql: "SET LOCAL lock_timeout = '20s'"},
		{sql: "SET LOCAL idle_in_transaction_session_timeout = '5min'"},
		{sql: "LOCK TABLE deployment IN ACCESS EXCLUSIVE MODE"},
	}
}

func (postgresDialect) useIndexes() []statement {
	// What has no index then counts as so costly that it would be compiled.
	return []statement{{sql: `SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)`}}
}

func (postgresDialect) clock(now *Instant) statement {
	return statement{
		sql:  "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
		scan: func(row Scanner) error { return row.Scan((*int64)(now)) },
	}
}

var inPostgres = translator(func(sql string) string {
	sql = strings.NewReplacer("IN ?", "= ANY(?::text[])", "list(?)", "unnest(?::text[]) AS list(value)").Replace(sql)
	for n := 1; strings.Contains(sql, "?"); n++ {
		sql = strings.Replace(sql, "?", "$"+strconv.Itoa(n), 1)
	}
	return sql
})

func (postgresDialect) translate(s statement) statement {
	s.sql = inPostgres(s.sql)
	return s
}

// unnested returns a query that gives the rows, and its arguments: an array for each column.
func unnested(columns []*column, rows []reflect.Value) (string, []any) {
	var query strings.Builder
	args := make([]any, len(columns))
	separator := "SELECT "
	for i, c := range columns {
		var arrayType string
		args[i], arrayType = c.array(rows)
		for _, part := range []string{separator, "unnest($", strconv.Itoa(i + 1), "::", arrayType, ") AS ", c.name} {
			query.WriteString(part)
		}
		separator = ", "
	}
	return query.String(), args
}

func (postgresDialect) insert(table string, columns []*column, rows []reflect.Value, onConflict string) []statement {
	query, args := unnested(columns, rows)
	return []statement{{sql: "INSERT INTO " + table + " (" + strings.Join(namesOf(columns), ", ") + ") " + query + " " + onConflict, args: args}}
}

func (postgresDialect) update(table string, columns []*column, rows []reflect.Value) []statement {
	query, args := unnested(columns, rows)
	assignments := collect(columns[1:], func(c *column) string { return c.name + " = edit." + c.name })
	return []statement{{
		sql:  "UPDATE " + table + " SET " + strings.Join(assignments, ", ") + " FROM (" + query + ") AS edit WHERE " + table + ".id = edit.id",
		args: args,
	}}
}

func (postgresDialect) insertEvents(events []LoggedEvent) []statement {
	statements := []statement{{
		sql: "INSERT INTO events (action_id, body, seal) SELECT unnest($1::text[]), unnest($2::bytea[]), unnest($3::text[])",
		args: []any{
			collect(events, func(e LoggedEvent) string { return e.ActionID }),
			collect(events, func(e LoggedEvent) []byte { return e.Body }),
			collect(events, func(e LoggedEvent) string { return e.Seal }),
		},
	}}
	events = slices.DeleteFunc(slices.Clone(events), func(e LoggedEvent) bool { return e.Payload == nil })
	if len(events) == 0 {
		return statements
	}
	return append(statements, statement{
		sql: `INSERT INTO payloads (event_id, salt, body) SELECT (SELECT id FROM events WHERE seal = added.seal), salt, body
			FROM (SELECT unnest($1::text[]) AS seal, unnest($2::text[]) AS salt, unnest($3::bytea[]) AS body) AS added`,
		args: []any{
			collect(events, func(e LoggedEvent) string { return e.Seal }),
			collect(events, func(e LoggedEvent) string { return e.Payload.Salt }),
			collect(events, func(e LoggedEvent) []byte { return e.Payload.Body }),
		},
	})
}

func (postgresDialect) placeEvents(ids []int64, first int64) []statement {
	return []statement{{
		sql: `UPDATE events SET position = $1::bigint + placed.number - 1
			FROM unnest($2::bigint[]) WITH ORDINALITY AS placed(id, number) WHERE events.id = placed.id`,
		args: []any{first, ids},
	}}
}

func (postgresDialect) lock(names []string) []statement {
	sorted := slices.Compact(slices.Sorted(slices.Values(names)))
	return []statement{{sql: "SELECT pg_advisory_xact_lock(hashtextextended(unnest($1::text[]), 0))", args: []any{sorted}}}
}

func (postgresDialect) lockShared(name string) []statement {
	return []statement{{sql: "SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0))", args: []any{name}}}
}

func (postgresDialect) tryLock(names []string, taken map[string]bool) []statement {
	return []statement{{
		sql:  "SELECT name FROM unnest($1::text[]) AS name WHERE NOT pg_try_advisory_xact_lock(hashtextextended(name, 0))",
		args: []any{names},
		scan: func(row Scanner) error {
			var name string
			err := row.Scan(&name)
			taken[name] = true
			return err
		},
	}}
}

func (postgresDialect) lockingSuffix(wait bool) string {
	if wait {
		return " FOR NO KEY UPDATE"
	}
	return " FOR NO KEY UPDATE SKIP LOCKED"
}

func (postgresDialect) send(ctx context.Context, conn *sql.Conn, statements []statement) error {
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, len(statements))}
	for _, s := range statements {
		batch.Queue(s.sql, s.args...)
	}
	return conn.Raw(func(driverConn any) error {
		results := driverConn.(*stdlib.Conn).Conn().SendBatch(ctx, batch)
		for _, s := range statements {
			err := receive(results, s)
			if err == nil {
				continue
			}
			_ = results.Close() // It would only repeat the error.
			// Statements that are new to the connection are prepared before any runs.
			if unprepared, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); ok {
				if i := slices.IndexFunc(statements, func(s statement) bool { return s.sql == unprepared.SQL() }); i >= 0 {
					s, err = statements[i], unprepared.Unwrap()
				}
			}
			return s.failed(err)
		}
		return results.Close()
	})
}

func receive(results pgx.BatchResults, s statement) error {
	if s.scan == nil {
		tag, err := results.Exec()
		if err == nil && tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
	rows, err := results.Query()
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := s.scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
