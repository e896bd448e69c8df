package models

import (
	"context"
	"database/sql/driver"
	"errors"

	"modernc.org/sqlite"
)

// Compiling a statement takes SQLite longer than running it, and its driver keeps none.
const (
	mostPrepared    = 200
	longestPrepared = 4096
)

// preparingConnector opens connections that keep their compiled statements.
type preparingConnector struct {
	source string
	driver sqlite.Driver
}

func (c *preparingConnector) Driver() driver.Driver { return &c.driver }

func (c *preparingConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.source)
	if err != nil {
		return nil, err
	}
	return &preparingConn{sqliteConn: conn.(sqliteConn), idle: map[string]sqliteStmt{}}, nil
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// preparingConn has no methods to run a query by its text, so database/sql prepares each one and closes it after use.
// A closed statement goes to idle, from where the next use takes it. So none is ever in use twice at once.
type preparingConn struct {
	sqliteConn
	idle map[string]sqliteStmt
}

func (c *preparingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if kept, ok := c.idle[query]; ok {
		delete(c.idle, query)
		return keptStmt{kept, c, query}, nil
	}
	stmt, err := c.sqliteConn.PrepareContext(ctx, query)
	if err != nil || len(query) > longestPrepared {
		return stmt, err
	}
	return keptStmt{stmt.(sqliteStmt), c, query}, nil
}

func (c *preparingConn) Close() error { return errors.Join(c.forget(), c.sqliteConn.Close()) }

func (c *preparingConn) forget() (err error) {
	for _, stmt := range c.idle {
		err = errors.Join(err, stmt.Close())
	}
	clear(c.idle)
	return err
}

type keptStmt struct {
	sqliteStmt
	conn  *preparingConn
	query string
}

func (s keptStmt) Close() (err error) {
	if _, has := s.conn.idle[s.query]; has {
		return s.sqliteStmt.Close()
	}
	if len(s.conn.idle) >= mostPrepared {
		err = s.conn.forget()
	}
	s.conn.idle[s.query] = s.sqliteStmt
	return err
}
