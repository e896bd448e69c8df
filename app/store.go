package app

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"gorm.io/gorm/clause"

	actionstore "github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// store is a database together with the keys that open it.
type store struct {
	db         *models.DB
	deployment models.Deployment
	keys       *keyring.Keyring
	audit      *audit.Log
	// release gives up the data folder. It is nil for a store that holds none.
	release func() error
}

// tenancy says whether others may use the data folder meanwhile. Only a sharer sets up a new deployment.
type tenancy bool

const (
	shared tenancy = false
	alone  tenancy = true
)

var errWrongSecret = errors.New("the secret is not the one that this database was set up with, or last rotated to; set TWOKEY_SECRET to that one")

// DatabaseFile returns the path of the embedded database.
func DatabaseFile(dataDir string) string { return filepath.Join(dataDir, "twokey.db") }

func openStore(ctx context.Context, settings Settings, how tenancy) (_ *store, err error) {
	s := &store{}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if settings.DatabaseURL == "" {
		if s.release, err = holdFolder(settings.DataDir, how); err != nil {
			return nil, err
		}
	}
	keys, next, err := keyrings(settings, how)
	if err != nil {
		return nil, err
	}
	if settings.DatabaseURL != "" {
		s.db, err = models.OpenPostgres(ctx, settings.DatabaseURL)
	} else {
		s.db, err = models.OpenSQLite(ctx, DatabaseFile(settings.DataDir))
	}
	if err == nil && how == shared {
		err = setUp(ctx, s.db, keys)
	}
	if err != nil {
		return nil, err
	}
	if err = s.unlock(ctx, keys); errors.Is(err, errWrongSecret) && next != nil {
		// A rotation ended between its commit and its last step.
		if err = s.unlock(ctx, next); err == nil {
			err = promoteSecret(settings.DataDir)
		}
	}
	return s, err
}

// holdFolder takes a lock that ends with the process, however that ends.
func holdFolder(dataDir string, how tenancy) (release func() error, err error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	lock := flock.New(filepath.Join(dataDir, "in-use.lock"))
	try, refusal := lock.TryRLock, "a restore, a migration or a rotation is under way in %s; try again when it has ended"
	if how == alone {
		try, refusal = lock.TryLock, "the data folder %s is in use; stop the server, and any other twokey command, first"
	}
	switch held, err := try(); {
	case err != nil:
		return nil, fmt.Errorf("lock the data folder: %w", err)
	case !held:
		return nil, fmt.Errorf(refusal, dataDir)
	}
	return lock.Unlock, nil
}

// setUp ties a new database to the secret, and leaves any other as it is.
func setUp(ctx context.Context, db *models.DB, keys *keyring.Keyring) error {
	deployment := models.Deployment{Singleton: 1, ID: strings.ToLower(rand.Text()[:16])}
	deployment.SecretCheck = keys.Seal(keyring.Deployment, []byte(deployment.ID))
	return db.Write(ctx, func(tx *models.Tx) error {
		return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&deployment).Error
	})
}

// unlock refuses any keys but those under which every seal was made. Once the secret is rotated, the store takes no write.
func (s *store) unlock(ctx context.Context, keys *keyring.Keyring) error {
	deployment, err := models.Find[models.Deployment](s.db.Read(ctx))
	switch {
	case err != nil:
		return err
	case deployment == nil:
		return errors.New("the database holds no Twokey deployment")
	case !keys.Sealed(keyring.Deployment, []byte(deployment.ID), deployment.SecretCheck):
		return errWrongSecret
	}
	s.deployment, s.keys = *deployment, keys
	s.db.Fence(deployment.SecretCheck)
	if s.audit, err = audit.New(s.db, keys, deployment.ID); err != nil {
		return err
	}
	return s.audit.Inherit(deployment.RetiredKeys)
}

// requireLive keeps two copies of one deployment from running the same approvals.
func (s *store) requireLive() error {
	switch s.deployment.Standby {
	case "":
		return nil
	case models.StandbyMoved:
		return errors.New("this database was moved to PostgreSQL; set TWOKEY_DATABASE_URL and TWOKEY_SECRET, or go back to it with `twokey restore --in-place`")
	default:
		return errors.New("this database is a backup, and what is open in it may have run since; put it to use with `twokey restore --in-place`")
	}
}

func setStandby(tx *models.Tx, why models.Standby) error {
	return tx.Exec("UPDATE deployment SET standby = ?", why).Error
}

// queueName keeps deployments that share a Redis apart.
func (s *store) queueName() string { return "twokey-" + s.deployment.ID }

func (s *store) services() serve.Services {
	return serve.NewServices(actionstore.New(s.db, s.audit, s.keys, queue.NewLocal()), auth.New(s.db, s.audit))
}

func (s *store) verify(ctx context.Context) (audit.Report, error) {
	return s.services().Verifier.Verify(ctx, auth.Operator(), nil, nil)
}

func (s *store) close() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	if s.release != nil {
		err = errors.Join(err, s.release())
	}
	return err
}

// withStoreAlone runs fn on an existing deployment. If that is embedded, no other process has it open.
func withStoreAlone(ctx context.Context, settings Settings, fn func(*store) error) error {
	if err := settings.check(); err != nil {
		return err
	}
	s, err := openStore(ctx, settings, alone)
	if err != nil {
		return err
	}
	return errors.Join(fn(s), s.close())
}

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
