package models

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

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
