package app

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/handlers"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// Core is what every Twokey process has, whichever deployment it is part of.
type Core struct {
	DB        *models.DB
	Audit     *audit.Log
	Directory *auth.Directory
	Actions   *approvals.Service

	settings  Settings
	queue     queue.Queue
	log       *slog.Logger
	retention time.Duration
}

// Open connects to the deployment, and sets it up or migrates it if need be.
func Open(ctx context.Context, settings Settings, log *slog.Logger) (_ *Core, err error) {
	if err := settings.check(); err != nil {
		return nil, err
	}
	retention, err := settings.retention()
	if err != nil {
		return nil, err
	}
	secret := settings.Secret
	if secret == "" {
		if secret, err = storedSecret(settings.DataDir); err != nil {
			return nil, err
		}
	}
	keys, err := keyring.New(secret)
	if err != nil {
		return nil, fmt.Errorf("TWOKEY_SECRET: %w", err)
	}

	core := &Core{settings: settings, log: log, queue: queue.NewLocal(), retention: retention}
	if core.DB, err = openDatabase(ctx, settings); err != nil {
		return nil, err
	}
	id, err := identify(ctx, core.DB, keys)
	if err == nil {
		core.Audit, err = audit.New(core.DB, keys, id)
	}
	if err == nil && settings.RedisURL != "" {
		core.queue, err = queue.NewRedis(ctx, settings.redis(), "twokey-"+id, log)
	}
	if err != nil {
		return nil, errors.Join(err, core.DB.Close())
	}
	core.Directory = auth.New(core.DB, core.Audit)
	core.Actions = approvals.New(core.DB, core.Audit, keys, core.queue)
	core.Actions.LogMoves(log)
	return core, nil
}

// Close disconnects.
func (c *Core) Close() error { return errors.Join(c.queue.Close(), c.DB.Close()) }

// announceStop says why a process that was asked to stop may take its time.
func (c *Core) announceStop(ctx context.Context) (cancel func() bool) {
	return context.AfterFunc(ctx, func() {
		c.log.Info("stopping once the work under way is done; a second signal ends the process at once")
	})
}

func (c *Core) health() handlers.Health {
	return handlers.Health{Database: c.DB.Ping, Queue: c.queue.Ping}
}

func (s Settings) redis() queue.Redis { return queue.Redis{URL: s.RedisURL, CAFile: s.RedisCA} }

func openDatabase(ctx context.Context, settings Settings) (*models.DB, error) {
	if settings.DatabaseURL != "" {
		return models.OpenPostgres(ctx, settings.DatabaseURL)
	}
	if err := os.MkdirAll(settings.DataDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	return models.OpenSQLite(ctx, DatabaseFile(settings.DataDir))
}

// DatabaseFile returns the path of the embedded database.
func DatabaseFile(dataDir string) string { return filepath.Join(dataDir, "twokey.db") }

// identify returns the deployment's id. It refuses any secret but the first, under which every seal was made.
func identify(ctx context.Context, db *models.DB, keys *keyring.Keyring) (string, error) {
	deployment := models.Deployment{Singleton: 1, ID: strings.ToLower(rand.Text()[:16])}
	deployment.SecretCheck = keys.Seal(keyring.Deployment, []byte(deployment.ID))
	err := db.Write(ctx, func(tx *models.Tx) error {
		if err := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&deployment).Error; err != nil {
			return err
		}
		return tx.Take(&deployment).Error
	})
	if err == nil && !keys.Sealed(keyring.Deployment, []byte(deployment.ID), deployment.SecretCheck) {
		err = errors.New("the secret is not the one that this database was set up with; set TWOKEY_SECRET to that one")
	}
	return deployment.ID, err
}

// storedSecret returns the embedded deployment's secret, and generates it the first time.
func storedSecret(dataDir string) (string, error) {
	path := filepath.Join(dataDir, "secret")
	// In this order, since a process that starts beside us writes the secret first.
	_, databaseErr := os.Stat(DatabaseFile(dataDir))
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if databaseErr == nil {
			return "", fmt.Errorf("%s is missing; restore it, or set TWOKEY_SECRET to the secret that the database was set up with", path)
		}
		if err := generateSecret(path); err != nil {
			return "", fmt.Errorf("generate the secret: %w", err)
		}
	}
	secret, err := os.ReadFile(path)
	return strings.TrimSpace(string(secret)), err
}

// generateSecret writes the file whole or not at all. If another process gets there first, its secret stands.
func generateSecret(path string) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "secret-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(draft.Name())) }()
	_, err = draft.WriteString(rand.Text() + rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}
