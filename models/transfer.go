package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/gorm"
)

// progressEvery is how many rows of a table are copied between two reports.
const progressEvery = 10_000

// Progress is told how many of all rows have been copied, now and then and at the end of each table that has any.
type Progress func(table string, done, total int64)

// OpenEmptyPostgres is OpenPostgres, but leaves a database that holds any row as it found it.
func OpenEmptyPostgres(ctx context.Context, url string) (*DB, error) {
	pool, err := postgresPool(ctx, url)
	if err != nil {
		return nil, err
	}
	if err := requireEmpty(ctx, pool); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return openPostgres(ctx, pool)
}

func requireEmpty(ctx context.Context, postgres gorm.ConnPool) error {
	var table string
	// query_to_xml is how one statement can look into tables that it knows only by name.
	err := postgres.QueryRowContext(ctx, `SELECT tablename FROM pg_tables
		WHERE CASE WHEN schemaname = current_schema() AND tablename <> 'goose_db_version'
			THEN query_to_xml(format('SELECT 1 AS one FROM %I.%I LIMIT 1', schemaname, tablename), false, true, '')::text <> '' END
		ORDER BY tablename LIMIT 1`).Scan(&table)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("look into the target: %w", err)
	}
	return fmt.Errorf("the target is not empty: its table %q has rows; give it a new database, on which no Twokey process has been started", table)
}

// Import copies every table of an SQLite database into the transaction's
// empty PostgreSQL one, and compares their counts. It returns the number of rows.
func (tx *Tx) Import(ctx context.Context, source *DB, progress Progress) (total int64, err error) {
	if err := tx.Exclude(); err != nil {
		return 0, err
	}
	if err := requireEmpty(ctx, tx.Statement.ConnPool); err != nil {
		return 0, err
	}
	err = source.Snapshot(ctx, func(view *gorm.DB) error {
		tables, err := tablesOf(view)
		if err != nil {
			return err
		}
		for _, t := range tables {
			total += t.rows
		}
		var done int64
		for _, t := range tables {
			if err := t.copy(view, tx, func(rows int64) { progress(t.name, done+rows, total) }); err != nil {
				return fmt.Errorf("copy the table %s: %w", t.name, err)
			}
			done += t.rows
		}
		return nil
	})
	return total, err
}

// tablesOf lists an SQLite database's tables, each after those that it refers to.
func tablesOf(view *gorm.DB) ([]sourceTable, error) {
	var names []string
	err := view.Raw(`WITH RECURSIVE
		tables AS (SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name <> 'goose_db_version'),
		refers AS (SELECT name AS child, k."table" AS parent FROM tables, pragma_foreign_key_list(name) AS k WHERE k."table" <> name),
		depths(name, depth) AS (
			SELECT name, 0 FROM tables
			UNION SELECT child, depth + 1 FROM depths JOIN refers ON parent = name WHERE depth < (SELECT COUNT(*) FROM tables))
		SELECT name FROM depths GROUP BY name ORDER BY MAX(depth), name`).Scan(&names).Error
	if err != nil {
		return nil, err
	}
	tables := make([]sourceTable, len(names))
	for i, name := range names {
		tables[i].name = name
		if err := view.Table(name).Count(&tables[i].rows).Error; err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// sourceTable is one table of the source, with its number of rows.
type sourceTable struct {
	name string
	rows int64
}

// targetColumn is a column as the target has it. Sequence is empty unless it is an identity.
type targetColumn struct{ Name, Type, Sequence string }

func quoted(name string) string { return pgx.Identifier{name}.Sanitize() }

// copy tells copied how many of the table's rows it has sent so far.
func (t sourceTable) copy(source *gorm.DB, target *Tx, copied func(rows int64)) error {
	var columns []targetColumn
	err := target.Raw(`SELECT column_name AS name, data_type AS type,
			COALESCE(pg_get_serial_sequence(quote_ident(table_name), column_name), '') AS sequence
		FROM information_schema.columns WHERE table_schema = current_schema() AND table_name = ?`, t.name).Scan(&columns).Error
	if err != nil {
		return err
	}
	if len(columns) == 0 {
		return errors.New("it is not one of Twokey's")
	}
	if err := t.copyRows(source, target, columns, copied); err != nil {
		return err
	}
	var arrived int64
	if err := target.Table(t.name).Count(&arrived).Error; err != nil {
		return err
	}
	if arrived != t.rows {
		return fmt.Errorf("it has %d rows, but the target has %d", t.rows, arrived)
	}
	// Without statistics, the next queries would be planned for an empty table.
	if err := target.Exec("ANALYZE " + quoted(t.name)).Error; err != nil {
		return err
	}
	return t.continueSequences(source, target.DB, columns)
}

func (t sourceTable) copyRows(source *gorm.DB, target *Tx, columns []targetColumn, copied func(rows int64)) error {
	names := collect(columns, func(c targetColumn) string { return c.Name })
	rows, err := source.Raw("SELECT " + strings.Join(collect(names, quoted), ", ") + " FROM " + quoted(t.name)).Rows()
	if err != nil {
		return err
	}
	row, into := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		into[i] = &row[i]
	}
	var sent int64
	next := pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		for i, c := range columns {
			row[i] = c.convert(row[i])
		}
		sent++
		if sent%progressEvery == 0 || sent == t.rows {
			copied(sent)
		}
		return row, nil
	})
	err = target.conn.conn.Raw(func(conn any) error {
		_, err := conn.(*stdlib.Conn).Conn().CopyFrom(target.Statement.Context, pgx.Identifier{t.name}, names, next)
		return err
	})
	return errors.Join(err, rows.Close())
}

// convert gives a value the column's type. SQLite has no booleans, and lets text and bytes stand for each other.
func (c targetColumn) convert(value any) any {
	switch stored := value.(type) {
	case int64:
		if c.Type == "boolean" {
			return stored != 0
		}
	case []byte:
		return c.convert(string(stored)) // Empty bytes may come as a nil slice, which would turn into NULL.
	case string:
		if c.Type == "bytea" {
			return []byte(stored)
		}
	}
	return value
}

// continueSequences also goes by SQLite's own counter, so that the id of a deleted row is not given out again.
func (t sourceTable) continueSequences(source, target *gorm.DB, columns []targetColumn) error {
	for _, c := range columns {
		if c.Sequence == "" {
			continue
		}
		var last int64
		err := source.Raw("SELECT MAX(COALESCE(MAX("+quoted(c.Name)+"), 0), COALESCE((SELECT seq FROM sqlite_sequence WHERE name = ?), 0)) FROM "+
			quoted(t.name), t.name).Scan(&last).Error
		if err == nil {
			err = target.Exec("SELECT setval(?::text::regclass, ?, false)", c.Sequence, last+1).Error
		}
		if err != nil {
			return err
		}
	}
	return nil
}
