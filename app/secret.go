package app

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/twokey/twokey/internal/keyring"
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
