package models

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/gorm"
)

type postgresDialect struct{}

func (postgresDialect) now(db *gorm.DB) (Instant, error) {
	now, err := Values[int64](db, "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").One()
	return Instant(now), err
}

func (postgresDialect) begin() string { return "BEGIN" }

func (postgresDialect) send(ctx context.Context, conn *sql.Conn, statements []statement) error {
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, len(statements))}
	for _, s := range statements {
		text, args := s.expand(true)
		batch.Queue(text, args...)
	}
	return conn.Raw(func(driverConn any) error {
		results := driverConn.(*stdlib.Conn).Conn().SendBatch(ctx, batch)
		for _, s := range statements {
			err := receive(results, s)
			if err == nil {
				continue
			}
			_ = results.Close() // It would only repeat the error.
			// Statements that are new to the connection are prepared before any runs.
			if unprepared, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); ok {
				for i, queued := range batch.QueuedQueries {
					if queued.SQL == unprepared.SQL() {
						return statements[i].failed(unprepared.Unwrap())
					}
				}
			}
			return s.failed(err)
		}
		return results.Close()
	})
}

func receive(results pgx.BatchResults, s statement) error {
	if s.scan == nil {
		tag, err := results.Exec()
		if err == nil && tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
	rows, err := results.Query()
	if err != nil {
		return err
	}
	defer rows.Close()
	return s.scan(rows)
}

func (postgresDialect) lock(tx *Tx, shared bool, name string) {
	if shared {
		tx.Queue("SELECT pg_advisory_xact_lock_shared(hashtextextended(?, 0))", name)
	} else {
		tx.Queue("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", name)
	}
}

func (postgresDialect) lockingSuffix(skipLocked bool) string {
	if skipLocked {
		return " FOR NO KEY UPDATE SKIP LOCKED"
	}
	return " FOR NO KEY UPDATE"
}

func (postgresDialect) snapshotOptions() *sql.TxOptions {
	return &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
}
