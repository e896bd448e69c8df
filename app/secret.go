package app

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// SecretFile returns where the embedded deployment keeps its secret, unless TWOKEY_SECRET is set.
func SecretFile(dataDir string) string { return filepath.Join(dataDir, "secret") }

// nextSecretFile holds the new secret during a rotation, so that one of the two files always opens the database.
func nextSecretFile(dataDir string) string { return SecretFile(dataDir) + ".new" }

// keyrings returns the keys of the secret, and those of a rotation that was cut short, or nil.
func keyrings(settings Settings, how tenancy) (keys, next *keyring.Keyring, err error) {
	secret := settings.Secret
	if secret == "" {
		// First, since a process that starts beside us may rename it.
		if pending, err := readSecret(nextSecretFile(settings.DataDir)); err == nil {
			next, _ = keyring.New(pending) // What is no secret opens nothing.
		}
		if secret, err = storedSecret(settings.DataDir, how); err != nil {
			return nil, nil, err
		}
	}
	if keys, err = keyring.New(secret); err != nil {
		return nil, nil, fmt.Errorf("TWOKEY_SECRET: %w", err)
	}
	return keys, next, nil
}

// storedSecret returns the embedded deployment's secret, and generates it the first time.
func storedSecret(dataDir string, how tenancy) (string, error) {
	path := SecretFile(dataDir)
	// In this order, since a process that starts beside us writes the secret first.
	_, databaseErr := os.Stat(DatabaseFile(dataDir))
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if databaseErr == nil || how == alone {
			return "", fmt.Errorf("%s is missing; restore it, or set TWOKEY_SECRET to the secret that the database was set up with", path)
		}
		// If another process gets there first, its secret stands.
		if err := writeSecret(path, newSecret()); err != nil && !errors.Is(err, os.ErrExist) {
			return "", fmt.Errorf("generate the secret: %w", err)
		}
	}
	return readSecret(path)
}

func newSecret() string { return rand.Text() + rand.Text() }

func readSecret(path string) (string, error) {
	secret, err := os.ReadFile(path)
	return strings.TrimSpace(string(secret)), err
}

func writeSecret(path, secret string) error {
	return createWhole(path, func(draft string) error { return os.WriteFile(draft, []byte(secret+"\n"), 0o600) })
}

// promoteSecret is the last step of a rotation. Another process may have taken it already.
func promoteSecret(dataDir string) error {
	if err := os.Rename(nextSecretFile(dataDir), SecretFile(dataDir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return flush(dataDir)
}

// Rotated describes a rotation. The keys are the audit log's public ones.
type Rotated struct {
	admin.Resealed
	RetiredKey, PublicKey string
}

// ErrAlreadyRotated answers the repeat of a rotation that had committed.
var ErrAlreadyRotated = errors.New("the database already has the new secret")

// RotateSecret replaces the secret, in one transaction. One that is kept in the data
// folder is replaced there, by a generated one if next is empty.
func RotateSecret(ctx context.Context, settings Settings, next string) (rotated Rotated, err error) {
	inFile := settings.Secret == ""
	if next == "" {
		if !inFile {
			// Only a secret that the operator already holds cannot be lost in a crash.
			return rotated, errors.New("make a secret with `openssl rand -hex 32`, store it safely, and pass it in TWOKEY_NEW_SECRET")
		}
		next = newSecret()
	}
	keys, err := keyring.New(next)
	if err != nil {
		return rotated, fmt.Errorf("TWOKEY_NEW_SECRET: %w", err)
	}
	err = withStoreAlone(ctx, settings, func(s *store) (err error) {
		if err := s.requireLive(); err != nil {
			return err
		}
		if keys.Sealed(keyring.Deployment, []byte(s.deployment.ID), s.deployment.SecretCheck) {
			return errors.New("the new secret is the one that the database has now")
		}
		if inFile {
			if err := stageSecret(settings.DataDir, next); err != nil {
				return err
			}
		}
		if rotated, err = s.rotate(ctx, keys, settings.DatabaseURL != ""); err != nil || !inFile {
			return err
		}
		return promoteSecret(settings.DataDir)
	})
	if errors.Is(err, errWrongSecret) && !inFile {
		if settings.Secret = next; withStoreAlone(ctx, settings, func(*store) error { return nil }) == nil {
			return rotated, ErrAlreadyRotated
		}
	}
	return rotated, err
}

// stageSecret may replace an earlier one: had that been committed, opening the store would have promoted it.
func stageSecret(dataDir, secret string) error {
	if err := os.Remove(nextSecretFile(dataDir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return writeSecret(nextSecretFile(dataDir), secret)
}

// rotate needs to look for workers only in PostgreSQL, where no lock on a folder has ruled them out.
func (s *store) rotate(ctx context.Context, keys *keyring.Keyring, lookForWorkers bool) (rotated Rotated, err error) {
	err = s.db.Write(ctx, func(tx *models.Tx) (err error) {
		if err := tx.Exclude(); err != nil {
			return fmt.Errorf("wait for other users of the database: %w", err)
		}
		if lookForWorkers {
			if err := admin.RequireNoWorker(tx); err != nil {
				return err
			}
		}
		if rotated.Resealed, err = s.services().Admin.Reseal(tx, keys); err != nil {
			return err
		}
		log, retired, err := s.audit.Rotate(ctx, tx, keys)
		if err != nil {
			return err
		}
		rotated.RetiredKey, rotated.PublicKey = s.audit.PublicKey(), log.PublicKey()
		return tx.Exec("UPDATE deployment SET secret_check = ?, retired_keys = ?", keys.Seal(keyring.Deployment, []byte(s.deployment.ID)), retired).Error
	})
	return rotated, err
}
