package bench

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The floor is the least that a lifecycle could ask of PostgreSQL: six transactions, each of one row and one event.
const floorSchema = `
	CREATE TABLE floor_rows (id TEXT PRIMARY KEY, step INTEGER NOT NULL, body BYTEA NOT NULL);
	CREATE TABLE floor_events (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, row_id TEXT NOT NULL, body BYTEA NOT NULL)`

var floorBody = []byte(strings.Repeat("x", 200))

// openFloor connects to the deployment's own database, with a connection for each client.
func openFloor(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = lifecycleClients
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, floorSchema); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func floorLifecycle(ctx context.Context, pool *pgxpool.Pool) error {
	id := rand.Text()
	for step := range 6 {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
			if step == 0 {
				_, err = tx.Exec(ctx, "INSERT INTO floor_rows VALUES ($1, 0, $2)", id, floorBody)
			} else {
				_, err = tx.Exec(ctx, "UPDATE floor_rows SET step = $2 WHERE id = $1", id, step)
			}
			if err == nil {
				_, err = tx.Exec(ctx, "INSERT INTO floor_events (row_id, body) VALUES ($1, $2)", id, floorBody)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
