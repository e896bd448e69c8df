package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/twokey/twokey/internal/throwaway"
)

// peerModule is the DBOS program's folder in the checkout.
const peerModule = "harness/bench/dbos"

// peer is the same refund as a DBOS workflow, the fastest alternative that we know. The same clients drive it as drive Twokey.
type peer struct {
	clients
	process *throwaway.Process
}

// startPeer builds the program into folder, and gives it a database of its own on a PostgreSQL server.
func startPeer(ctx context.Context, folder, postgresURL string) (*peer, error) {
	program := filepath.Join(folder, "dbos")
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", peerModule, "-o", program).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build %s: %w\n%s", peerModule, err, output)
	}
	databaseURL, err := createDatabase(ctx, postgresURL, "dbos")
	if err != nil {
		return nil, err
	}
	address, err := throwaway.FreeAddress(ctx)
	if err != nil {
		return nil, err
	}
	p := &peer{clients: clients{url: "http://" + address, shop: newShop(), keys: []string{rand.Text()}, tokens: []string{rand.Text(), rand.Text()}}}

	cmd := exec.CommandContext(ctx, program, "--listen", address)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+databaseURL, "SHOP_URL="+p.shop.URL)
	p.process, err = throwaway.Start(ctx, cmd, func(started *throwaway.Process) bool { return strings.Contains(started.Output(), "listening at") })
	if err != nil {
		p.shop.Close()
		return nil, err
	}
	return p, nil
}

func (p *peer) close() {
	p.process.Kill()
	p.shop.Close()
}

func createDatabase(ctx context.Context, serverURL, name string) (databaseURL string, err error) {
	location, err := url.Parse(serverURL)
	if err != nil {
		return "", err
	}
	conn, err := pgx.Connect(ctx, serverURL)
	if err != nil {
		return "", err
	}
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name)
	location.Path = name
	return location.String(), errors.Join(err, conn.Close(ctx))
}
