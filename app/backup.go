package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/audit"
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
