package models

import (
	"context"
	"fmt"
	"os"
)

// CopyFile writes one moment of an SQLite database to a new file, and blocks no other process.
func (db *DB) CopyFile(ctx context.Context, path string) error {
	// SQLite would create the file readable by everyone.
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return db.writer.WithContext(ctx).Exec("VACUUM INTO ?", path).Error
}

// CheckFile reads every page and index of an SQLite database.
func (db *DB) CheckFile(ctx context.Context) error {
	var verdict string
	if err := db.Read(ctx).Raw("PRAGMA integrity_check(1)").Scan(&verdict).Error; err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("the database file is damaged: %s", verdict)
	}
	return nil
}
