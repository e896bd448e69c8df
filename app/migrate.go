package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// Migrated describes the copy in PostgreSQL.
type Migrated struct {
	Rows int64
	Log  audit.Report
}

// Migrate moves the embedded database to an empty PostgreSQL one. The source is
// marked before the target commits, so at no moment could a server start on both.
func Migrate(ctx context.Context, settings Settings, url string, progress models.Progress) (migrated Migrated, err error) {
	if cutShort(url) {
		return migrated, errors.New("the password in --to must have / written as %2F, and # as %23")
	}
	err = withStoreAlone(ctx, settings, func(source *store) (err error) {
		if err := source.requireLive(); err != nil {
			return err
		}
		target, err := models.OpenEmptyPostgres(ctx, url)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, target.Close()) }()

		marked := false
		err = target.Write(ctx, func(tx *models.Tx) (err error) {
			if migrated, err = source.copyInto(ctx, tx, progress); err != nil {
				return err
			}
			err = source.db.Write(ctx, func(tx *models.Tx) error { return setStandby(tx, models.StandbyMoved) })
			marked = err == nil
			return err
		})
		switch {
		case err == nil:
			return nil
		case marked:
			return fmt.Errorf("PostgreSQL did not confirm the copy: %w; if its table deployment has a row, the move is complete, "+
				"and if not, go back with `twokey restore --in-place`", err)
		}
		return fmt.Errorf("nothing was moved: %w", err)
	})
	return migrated, err
}

func (s *store) copyInto(ctx context.Context, tx *models.Tx, progress models.Progress) (migrated Migrated, err error) {
	if migrated.Rows, err = tx.Import(ctx, s.db, progress); err != nil {
		return migrated, err
	}
	// They hold text as SQLite lowered it. Workers build them again.
	if err := tx.Exec("DELETE FROM segments").Error; err != nil {
		return migrated, err
	}
	target := &store{db: tx.View()}
	if err := target.unlock(ctx, s.keys); err != nil {
		return migrated, err
	}
	if err := target.audit.Append(tx, audit.Entry{Type: audit.DatabaseMoved, Actor: audit.Operator}); err != nil {
		return migrated, err
	}
	migrated.Log, err = target.verify(ctx)
	return migrated, err
}
