package models

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

// Unavailable reports whether err means that the database is out of reach, overloaded or full, and not that a query is wrong.
func Unavailable(err error) bool {
	if storageFaultOf(err) != "" {
		return true
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Connection exceptions, insufficient resources, shutdown, and a session that was ended because this process stalled.
		return slices.ContainsFunc([]string{"08", "53", "57", "25P03"}, func(class string) bool { return strings.HasPrefix(pgErr.Code, class) })
	}
	if sqliteErr, ok := errors.AsType[*sqlite.Error](err); ok {
		return sqliteErr.Code()&0xff == sqlitelib.SQLITE_BUSY
	}
	_, isConnect := errors.AsType[*pgconn.ConnectError](err)
	_, isNetwork := errors.AsType[net.Error](err)
	return isConnect || isNetwork || errors.Is(err, driver.ErrBadConn) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrSecretRotated)
}

// Refused reports whether err is the database's own answer to a statement. That statement's transaction has not committed.
func Refused(err error) bool {
	_, byPostgres := errors.AsType[*pgconn.PgError](err)
	_, bySQLite := errors.AsType[*sqlite.Error](err)
	return byPostgres || bySQLite
}
