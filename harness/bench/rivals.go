package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/twokey/twokey/internal/throwaway"
)

// The floor is the least that a lifecycle could ask of PostgreSQL: six transactions, each of one row and one event.
const floorSchema = `
	CREATE TABLE floor_rows (id TEXT PRIMARY KEY, step INTEGER NOT NULL, body BYTEA NOT NULL);
	CREATE TABLE floor_events (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, row_id TEXT NOT NULL, body BYTEA NOT NULL)`

var floorBody = []byte(strings.Repeat("x", 200))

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

// peerModule is the DBOS program's folder in the checkout.
const peerModule = "harness/bench/dbos"

// startPeer starts the same refund as a DBOS workflow, the fastest alternative that we know, with a database of its own
// on the rig's PostgreSQL server. The same clients drive it as drive Twokey.
func (r *rig) startPeer(ctx context.Context, shop *shop) (*clients, *throwaway.Process, error) {
	program := filepath.Join(r.Dir, "dbos")
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", peerModule, "-o", program).CombinedOutput(); err != nil {
		return nil, nil, fmt.Errorf("build %s: %w\n%s", peerModule, err, output)
	}
	address, err := throwaway.FreeAddress(ctx)
	if err := errors.Join(err, r.exec(ctx, "CREATE DATABASE dbos")); err != nil {
		return nil, nil, err
	}
	cmd := exec.CommandContext(ctx, program, "--listen", address)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+r.Postgres.URLOf("dbos"), "SHOP_URL="+shop.URL)
	process, err := throwaway.Start(ctx, cmd, throwaway.Printed("listening at"))
	return &clients{url: "http://" + address, shop: shop, keys: []string{rand.Text()}, tokens: []string{rand.Text(), rand.Text()}}, process, err
}
