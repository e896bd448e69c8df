package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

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
