package models

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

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

// StorageFault is why a database that answers takes no writes. Its text is safe to show to anyone.
type StorageFault string

// The faults of storage.
const (
	ErrDiskFull    StorageFault = "the database's disk is full"
	ErrDiskFailing StorageFault = "the database's disk refuses writes, so it is over a quota or failing"
	ErrReadOnly    StorageFault = "the database is read-only"
)

func (f StorageFault) Error() string { return string(f) }

const (
	// leastRoom is the free space, in bytes, below which a disk counts as full: one large request needs more.
	leastRoom = 1 << 20
	// faultMemory is how long a refused write counts. Small writes may go on fitting where large ones do not.
	faultMemory = 10 * time.Second
)

// DiskIsFull reports whether a folder's disk is out of room. It is false for a folder that cannot be examined.
func DiskIsFull(folder string) bool {
	var disk syscall.Statfs_t
	if syscall.Statfs(folder, &disk) != nil || disk.Blocks == 0 {
		return false
	}
	free := disk.Bavail
	if os.Geteuid() == 0 {
		free = disk.Bfree // This includes the blocks that are kept for root.
	}
	return free*uint64(disk.Bsize) < leastRoom
}

// storageFaultOf returns "" for an error that says nothing of storage.
func storageFaultOf(err error) StorageFault {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return map[string]StorageFault{"53100": ErrDiskFull, "58030": ErrDiskFailing, "25006": ErrReadOnly}[pgErr.Code]
	}
	if sqliteErr, ok := errors.AsType[*sqlite.Error](err); ok {
		return map[int]StorageFault{
			sqlitelib.SQLITE_FULL: ErrDiskFull, sqlitelib.SQLITE_IOERR: ErrDiskFailing, sqlitelib.SQLITE_READONLY: ErrReadOnly,
		}[sqliteErr.Code()&0xff]
	}
	return ""
}

// storage learns from the writes that a process makes anyway, so that a probe need make none.
type storage struct {
	// folder holds an embedded database, and is empty for PostgreSQL.
	folder string

	mu      sync.Mutex
	fault   StorageFault
	faultAt time.Time
}

func (s *storage) note(writeErr error) {
	if fault := storageFaultOf(writeErr); fault != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fault, s.faultAt = fault, time.Now()
	}
}

// StorageFault returns what keeps this process from writing, or "".
func (db *DB) StorageFault() StorageFault {
	s := &db.storage
	if s.folder != "" && DiskIsFull(s.folder) {
		return ErrDiskFull
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.faultAt) < faultMemory {
		return s.fault
	}
	return ""
}
