package models

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

// rollbackTimeout bounds a courtesy. A connection that cannot roll back is closed, which does the same.
const rollbackTimeout = 2 * time.Second

// statement is SQL that has been queued. A list among its arguments stands for one placeholder each.
type statement struct {
	sql  string
	args []any
	// purpose starts the text of its error, and may be empty.
	purpose string
	// scan is nil if no rows are wanted.
	scan func(rowReader) error
}

// rowReader is what the rows of pgx and of database/sql have in common.
type rowReader interface {
	Next() bool
	Scan(destinations ...any) error
	Err() error
}

func (s statement) failed(err error) error {
	if err == nil || s.purpose == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.purpose, err)
}

// pipeline is a write transaction that holds statements back until an answer is needed, and then sends them
// in one round trip. They run in the order of queueing, and each sees what had committed when it began, just
// as if they had been sent one by one. gorm's queries on it go after all that is queued.
type pipeline struct {
	ctx     context.Context
	conn    *sql.Conn
	dialect dialect
	waiting []statement
	// queued counts the statements so far, sent or waiting.
	queued int
	// begun is true once anything has been sent, and err is the first failure. Nothing commits after one.
	begun bool
	err   error
}

func (p *pipeline) queue(s statement) {
	p.waiting = append(p.waiting, s)
	p.queued++
}

// flushTo makes sure that the first so many statements have been answered.
func (p *pipeline) flushTo(place int) error {
	if place > p.queued-len(p.waiting) {
		return p.flush()
	}
	return p.err
}

func (p *pipeline) flush() error {
	if p.err == nil && len(p.waiting) > 0 {
		batch := p.waiting
		p.waiting, p.begun = nil, true
		p.err = p.dialect.send(p.ctx, p.conn, batch)
	}
	return p.err
}

func (p *pipeline) commit() error {
	// The opening checks must have been answered before COMMIT is on its way.
	if !p.begun {
		if err := p.flush(); err != nil {
			return err
		}
	}
	p.queue(statement{sql: "COMMIT"})
	return p.flush()
}

func (p *pipeline) rollback() {
	if !p.begun {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), rollbackTimeout)
	defer cancel()
	if _, err := p.conn.ExecContext(ctx, "ROLLBACK"); err != nil {
		_ = p.conn.Raw(func(any) error { return driver.ErrBadConn }) // This is how database/sql is told to close it.
	}
}

// run calls fn in the transaction, and commits if it returns nil.
func (p *pipeline) run(fn func() error) error {
	committed := false
	defer func() {
		if !committed {
			p.rollback()
		}
	}()
	switch err := fn(); {
	case p.err != nil && !errors.Is(err, p.err):
		return p.err
	case err != nil:
		return err
	}
	err := p.commit()
	committed = err == nil
	return err
}

func (p *pipeline) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if err := p.flush(); err != nil {
		return nil, err
	}
	return p.conn.PrepareContext(ctx, query)
}

func (p *pipeline) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if err := p.flush(); err != nil {
		return nil, err
	}
	result, err := p.conn.ExecContext(ctx, query, args...)
	p.err = err
	return result, err
}

func (p *pipeline) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := p.flush(); err != nil {
		return nil, err
	}
	rows, err := p.conn.QueryContext(ctx, query, args...)
	p.err = err
	return rows, err
}

func (p *pipeline) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if p.flush() != nil {
		// Only database/sql can make a row that holds an error. The transaction ends with the real one.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		ctx = ended
	}
	return p.conn.QueryRowContext(ctx, query, args...)
}
