package models

import (
	"errors"

	"gorm.io/gorm"
)

// ErrSecretRotated is what every write returns in a process that has outlived its secret.
var ErrSecretRotated = errors.New("the secret has been rotated; restart this process with the new one")

// Fence makes every write fail once the deployment has another secret check. Call it before db is shared.
func (db *DB) Fence(secretCheck string) { db.secretCheck = secretCheck }

// checkFence is the first statement of a write. In PostgreSQL its lock on the table
// lasts until commit, so a write ends before a rotation begins, or else sees it.
func (db *DB) checkFence(tx *gorm.DB) error {
	if db.secretCheck == "" {
		return nil
	}
	var stored string
	if err := tx.Raw("SELECT secret_check FROM deployment").Scan(&stored).Error; err != nil {
		return err
	}
	if stored != db.secretCheck {
		return ErrSecretRotated
	}
	return nil
}

// Exclude waits for the writes of every other process, and holds off new ones until the transaction ends.
func (tx *Tx) Exclude() error { return tx.dialect.exclude(tx.DB) }

func (sqliteDialect) exclude(*gorm.DB) error { return nil }

func (postgresDialect) exclude(db *gorm.DB) error {
	// Others queue behind a lock that is waited for, so a long pg_dump must not be waited out.
	return db.Exec(`SET LOCAL lock_timeout = '20s'; SET LOCAL idle_in_transaction_session_timeout = '5min';
		LOCK TABLE deployment IN ACCESS EXCLUSIVE MODE`).Error
}

// View returns a database that works inside the transaction, and so sees what it has not yet committed. Do not close it.
func (tx *Tx) View() *DB { return &DB{writer: tx.DB, reader: tx.DB, dialect: tx.dialect} }
