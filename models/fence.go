package models

import (
	"errors"

	"gorm.io/gorm"
)

// ErrSecretRotated is what every write returns in a process that has outlived its secret.
var ErrSecretRotated = errors.New("the secret has been rotated; restart this process with the new one")

// Fence makes every write fail once the deployment has another secret check. Call it before db is shared.
func (db *DB) Fence(secretCheck string) { db.secretCheck = secretCheck }

// fence is the first statement of a write. In PostgreSQL its lock on the table
// lasts until commit, so a write ends before a rotation begins, or else sees it.
func (db *DB) fence() statement {
	return statement{sql: "SELECT secret_check FROM deployment", scan: func(rows rowReader) error {
		var stored string
		for rows.Next() {
			if err := rows.Scan(&stored); err != nil {
				return err
			}
		}
		if err := rows.Err(); err != nil || stored == db.secretCheck {
			return err
		}
		return ErrSecretRotated
	}}
}

// Exclude waits for the writes of every other process, and holds off new ones until the transaction ends.
func (tx *Tx) Exclude() error { return tx.pipeline.dialect.exclude(tx.DB) }

func (sqliteDialect) exclude(*gorm.DB) error { return nil }

func (postgresDialect) exclude(db *gorm.DB) error {
	// Others queue behind a lock that is waited for, so a long pg_dump must not be waited out.
	return db.Exec(`SET LOCAL lock_timeout = '20s'; SET LOCAL idle_in_transaction_session_timeout = '5min';
		LOCK TABLE deployment IN ACCESS EXCLUSIVE MODE`).Error
}

// View returns a database that works inside the transaction, and so sees what it has not yet committed. Do not close it.
func (tx *Tx) View() *DB {
	return &DB{writer: tx.DB, reader: tx.DB, dialect: tx.pipeline.dialect, inside: tx}
}
