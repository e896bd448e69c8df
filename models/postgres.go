package models

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
)

const (
	postgresPoolSize   = 10
	preparedStatements = 256
	connectTimeout     = 3 * time.Second
	migrationPoll      = 25 * time.Millisecond
)

// OpenPostgres connects to PostgreSQL and migrates it.
func OpenPostgres(ctx context.Context, url string) (*DB, error) {
	pool, err := postgresPool(ctx, url)
	if err != nil {
		return nil, err
	}
	return openPostgres(ctx, pool)
}

func postgresPool(ctx context.Context, url string) (*sql.DB, error) {
	config, err := postgresConfig(ctx, url)
	if err != nil {
		return nil, err
	}
	pool := openWatched(*config)
	pool.SetMaxOpenConns(postgresPoolSize)
	pool.SetMaxIdleConns(postgresPoolSize)
	return pool, nil
}

func openPostgres(ctx context.Context, pool *sql.DB) (*DB, error) {
	if err := migratePostgres(ctx, pool); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), gormConfig())
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return &DB{writer: db, reader: db, dialect: postgresDialect{}}, nil
}

// PostgresIsSetUp reports whether a database holds a deployment. Unlike OpenPostgres, it changes nothing.
func PostgresIsSetUp(ctx context.Context, url string) (setUp bool, err error) {
	pool, err := postgresPool(ctx, url)
	if err != nil {
		return false, err
	}
	err = pool.QueryRowContext(ctx, "SELECT to_regclass('deployment') IS NOT NULL").Scan(&setUp)
	return setUp, errors.Join(err, pool.Close())
}

func postgresConfig(ctx context.Context, url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's message can quote the URL, password and all.
		return nil, errors.New("the database URL is not valid; it should look like postgres://user:password@host:5432/twokey")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return config, nil
	}
	// pgx allocates both caches in full for each connection, and this mode uses only the first.
	config.StatementCacheCapacity, config.DescriptionCacheCapacity = min(config.StatementCacheCapacity, preparedStatements), 0
	if strings.Contains(url, "default_query_exec_mode") {
		return config, nil
	}
	pooled, err := behindPooler(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	if pooled {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec // A prepared statement would be left on someone else's connection.
	}
	return config, nil
}

// behindPooler goes by the process id that a connection is greeted with, which a pooler makes up.
func behindPooler(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*config.ConnectTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	var backend int64
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&backend)
	pooled := backend != int64(conn.PgConn().PID())
	return pooled, errors.Join(err, conn.Close(ctx))
}

// migratePostgres lets one process migrate while the others wait. They hold no connection meanwhile,
// or behind a pooler they could take the one that it needs.
func migratePostgres(ctx context.Context, pool *sql.DB) error {
	for {
		if locked, err := migrateIfFree(ctx, pool); locked || err != nil {
			return err
		}
		select {
		case <-time.After(migrationPoll):
		case <-ctx.Done():
			return fmt.Errorf("wait for another process to migrate: %w", ctx.Err())
		}
	}
}

// migrateIfFree holds the lock in a transaction beside those of the migrations,
// since a pooler would leave a session's lock on someone else's connection.
func migrateIfFree(ctx context.Context, pool *sql.DB) (locked bool, err error) {
	tx, err := pool.BeginTx(ctx, nil)
	if err != nil {
		return false, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	defer func() { err = errors.Join(err, tx.Commit()) }()
	err = tx.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock(hashtextextended('twokey migrations', 0))
		FROM set_config('idle_in_transaction_session_timeout', '0', true)`).Scan(&locked)
	if err != nil || !locked {
		return false, err
	}
	return true, migrate(ctx, pool, goose.DialectPostgres, "postgres")
}
