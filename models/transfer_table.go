package models

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"
)

// A batch ends at whichever it reaches first. PostgreSQL takes at most 65535 values in a statement.
const (
	batchValues = 10_000
	batchBytes  = 8 << 20
)

// sourceTable is one table of the source, with its number of rows.
type sourceTable struct {
	name string
	rows int64
}

// targetColumn is a column as the target has it. Sequence is empty unless it is an identity.
type targetColumn struct{ Name, Type, Sequence string }

func quoted(name string) string { return pgx.Identifier{name}.Sanitize() }

func (t sourceTable) copy(ctx context.Context, source, target *gorm.DB, copied func(rows int)) error {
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
	if err := t.copyRows(ctx, source, target, columns, copied); err != nil {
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
	return t.continueSequences(source, target, columns)
}

func (t sourceTable) copyRows(ctx context.Context, source, target *gorm.DB, columns []targetColumn, copied func(rows int)) (err error) {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = quoted(c.Name)
	}
	list := strings.Join(names, ", ")
	rows, err := source.Raw("SELECT " + list + " FROM " + quoted(t.name)).Rows()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	var next batch
	flush := func() error {
		if len(next.tuples) == 0 {
			return nil
		}
		insert := fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES %s", quoted(t.name), list, strings.Join(next.tuples, ", "))
		if _, err := target.Statement.ConnPool.ExecContext(ctx, insert, next.values...); err != nil {
			return err
		}
		copied(len(next.tuples))
		next = batch{}
		return nil
	}
	row, into := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		into[i] = &row[i]
	}
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if next.add(columns, row); len(next.values) >= batchValues || next.bytes >= batchBytes {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return flush()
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

// batch is the VALUES of one INSERT.
type batch struct {
	tuples []string
	values []any
	bytes  int
}

// add gives each value its column's type. SQLite has no booleans, and lets text and bytes stand for each other.
func (b *batch) add(columns []targetColumn, row []any) {
	marks := make([]string, len(row))
	for i, value := range row {
		switch stored := value.(type) {
		case int64:
			if columns[i].Type == "boolean" {
				value = stored != 0
			}
		case string:
			value = b.text(columns[i], stored)
		case []byte:
			value = b.text(columns[i], string(stored))
		}
		b.values = append(b.values, value)
		marks[i] = fmt.Sprintf("$%d", len(b.values))
	}
	b.tuples = append(b.tuples, "("+strings.Join(marks, ", ")+")")
}

// text never returns a nil slice, which would turn empty bytes into NULL.
func (b *batch) text(c targetColumn, stored string) any {
	if b.bytes += len(stored); c.Type == "bytea" {
		return []byte(stored)
	}
	return stored
}
