package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// Backup writes one moment of the embedded database to a new file, on which no server starts until
// it is restored. A copy whose log does not verify is kept as evidence, and is an error all the same.
func (c *Core) Backup(ctx context.Context, path string) (report audit.Report, err error) {
	if exists(path) {
		return report, fmt.Errorf("%s exists, and a backup replaces nothing; choose another name", path)
	}
	var fault error
	err = createWhole(path, func(draft string) error {
		if err := c.DB.CopyFile(ctx, draft); err != nil {
			return fmt.Errorf("copy the database: %w", err)
		}
		return withFile(ctx, draft, c.store.keys, func(s *store) error {
			if report, fault = s.verify(ctx); !isFinding(fault) && fault != nil {
				return fault
			}
			return s.db.Write(ctx, func(tx *models.Tx) error { return setStandby(tx, models.StandbyBackup) })
		})
	})
	if err == nil && fault != nil {
		err = fmt.Errorf("%s was written, but does not verify: %w", path, fault)
	}
	return report, err
}

// isFinding tells what verification found from a failure to carry it out.
func isFinding(err error) bool {
	_, broken := errors.AsType[*audit.BrokenError](err)
	_, mismatch := errors.AsType[*verify.MismatchError](err)
	return broken || mismatch
}

// withFile runs fn on a database file that no one else knows of. Closing it leaves no write-ahead log behind.
func withFile(ctx context.Context, path string, keys *keyring.Keyring, fn func(*store) error) (err error) {
	s := &store{}
	if s.db, err = models.OpenSQLite(ctx, path); err != nil {
		return fmt.Errorf("it is not a Twokey database that this build can open: %w", err)
	}
	defer func() {
		if err = errors.Join(err, s.close()); err == nil && exists(path+"-wal") {
			err = errors.New("the copy was not closed cleanly")
		}
	}()
	if err := s.db.CheckFile(ctx); err != nil {
		return err
	}
	if err := s.unlock(ctx, keys); err != nil {
		return err
	}
	return fn(s)
}

// Restored describes a database that was put back to use.
type Restored struct {
	admin.Quarantined
	// LastEvent is the time of the last thing that it remembers, or zero.
	LastEvent time.Time
}

// Restore makes a backup the database of a data folder that has none. It appears only once it is safe to start on.
func Restore(ctx context.Context, settings Settings, backup string, unverified bool) (restored Restored, err error) {
	if _, err := os.Stat(backup); err != nil {
		return restored, err
	}
	if log, err := os.Stat(backup + "-wal"); err == nil && log.Size() > 0 {
		return restored, fmt.Errorf("part of this database is in %s-wal; put both in the data folder as twokey.db and twokey.db-wal, and use --in-place", backup)
	}
	release, err := holdFolder(settings.DataDir, alone)
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, release()) }()
	database := DatabaseFile(settings.DataDir)
	// SQLite would apply another database's write-ahead log to this one.
	for _, path := range []string{database, database + "-wal"} {
		if exists(path) {
			return restored, fmt.Errorf("%s exists, and a restore replaces nothing; move twokey.db* away, or name another --data-dir", path)
		}
	}
	keys, _, err := keyrings(settings, alone)
	if err != nil {
		return restored, err
	}
	err = createWhole(database, func(draft string) error {
		if err := copyFile(backup, draft); err != nil {
			return err
		}
		return withFile(ctx, draft, keys, func(s *store) (err error) {
			restored, err = s.revive(ctx, unverified)
			return err
		})
	})
	if err != nil {
		return restored, fmt.Errorf("%s was not restored: %w", backup, err)
	}
	return restored, nil
}

// RestoreInPlace is Restore for a database that is already where it belongs: one that pg_restore filled, or that was moved away from.
func RestoreInPlace(ctx context.Context, settings Settings, unverified bool) (restored Restored, err error) {
	err = withStoreAlone(ctx, settings, func(s *store) (err error) {
		if settings.DatabaseURL != "" {
			if err := s.db.Write(ctx, admin.RequireNoWorker); err != nil {
				return err
			}
		}
		restored, err = s.revive(ctx, unverified)
		return err
	})
	return restored, err
}

// revive makes all of its changes in one transaction.
func (s *store) revive(ctx context.Context, unverified bool) (restored Restored, err error) {
	switch _, err := s.verify(ctx); {
	case isFinding(err) && !unverified:
		return restored, fmt.Errorf("%w; pass --unverified to restore it all the same", err)
	case !isFinding(err) && err != nil:
		return restored, err
	}
	if restored.LastEvent, err = s.lastEvent(ctx); err != nil {
		return restored, err
	}
	err = s.db.Write(ctx, func(tx *models.Tx) (err error) {
		if err := tx.Exclude(); err != nil {
			return err
		}
		inside := *s
		inside.db = tx.View()
		if restored.Quarantined, err = inside.services().Admin.Quarantine(ctx); err != nil {
			return err
		}
		if err := auth.SuspendCredentials(tx); err != nil {
			return err
		}
		return setStandby(tx, "")
	})
	return restored, err
}

func (s *store) lastEvent(ctx context.Context) (time.Time, error) {
	id, err := s.audit.LastID(ctx)
	if err != nil {
		return time.Time{}, err
	}
	events, err := s.audit.Events(ctx, audit.Query{AfterID: id - 1, Limit: 1})
	if len(events) == 0 {
		return time.Time{}, err
	}
	return events[0].At, nil
}

// createWhole has fill write a draft in a private folder, and then gives it its name. The file
// appears whole or not at all, is on disk when this returns, and never replaces another.
func createWhole(path string, fill func(draft string) error) (err error) {
	folder, err := os.MkdirTemp(filepath.Dir(path), ".twokey-draft-")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	draft := filepath.Join(folder, "draft")
	if err := fill(draft); err != nil {
		return err
	}
	if err := flush(draft); err != nil {
		return err
	}
	if err := os.Link(draft, path); err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	return flush(filepath.Dir(path))
}

// flush waits until a file, or a folder's list of names, is on disk.
func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func copyFile(from, to string) (err error) {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
