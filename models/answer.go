package models

import (
	"database/sql"
	"errors"

	"gorm.io/gorm"
)

// Answer holds the rows of a query once they have come. In a write transaction the query is only
// queued, so ask for all that you need before you look at any of it: that takes one round trip.
type Answer[Row any] struct {
	rows []Row
	wait func() error
}

// All waits for the rows.
func (a *Answer[Row]) All() ([]Row, error) {
	if err := a.wait(); err != nil {
		return nil, err
	}
	return a.rows, nil
}

// First waits for the first row, and returns nil if there is none.
func (a *Answer[Row]) First() (*Row, error) {
	rows, err := a.All()
	if len(rows) == 0 {
		return nil, err
	}
	return &rows[0], nil
}

// One waits for the first row, and returns the zero value if there is none.
func (a *Answer[Row]) One() (row Row, err error) {
	rows, err := a.All()
	if len(rows) > 0 {
		row = rows[0]
	}
	return row, err
}

// Select asks for whole rows of a table. The clauses are what follows FROM and the table's name.
func Select[Row any](db *gorm.DB, clauses string, args ...any) *Answer[Row] {
	layout := layoutOf[Row]()
	return ask(db, layout.selectAll+clauses, args, func(rows rowReader, row *Row) error { return layout.scan(rows, row) })
}

// Values asks a query that gives one column.
func Values[Value any](db *gorm.DB, query string, args ...any) *Answer[Value] {
	return ask(db, query, args, func(rows rowReader, value *Value) error { return rows.Scan(value) })
}

func ask[Row any](db *gorm.DB, query string, args []any, scan func(rowReader, *Row) error) *Answer[Row] {
	answer := &Answer[Row]{}
	s := statement{sql: query, args: args, scan: func(rows rowReader) error {
		for rows.Next() {
			answer.rows = append(answer.rows, *new(Row))
			if err := scan(rows, &answer.rows[len(answer.rows)-1]); err != nil {
				return err
			}
		}
		return rows.Err()
	}}
	if p, inWrite := db.Statement.ConnPool.(*pipeline); inWrite {
		p.queue(s)
		place := p.queued
		answer.wait = func() error { return p.flushTo(place) }
	} else {
		err := askNow(db, s)
		answer.wait = func() error { return err }
	}
	return answer
}

func askNow(db *gorm.DB, s statement) (err error) {
	ctx, postgres := db.Statement.Context, db.Name() == "postgres"
	pool, isPool := db.Statement.ConnPool.(*sql.DB)
	if !isPool || !postgres {
		return s.run(ctx, db.Statement.ConnPool, postgres)
	}
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	return errors.Join(postgresDialect{}.send(ctx, conn, []statement{s}), conn.Close())
}
