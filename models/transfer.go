package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"
)

// Progress is told how many of all rows have been copied, after each batch.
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
			copied := func(rows int) {
				done += int64(rows)
				progress(t.name, done, total)
			}
			if err := t.copy(ctx, view, tx.DB, copied); err != nil {
				return fmt.Errorf("copy the table %s: %w", t.name, err)
			}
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
