package models

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	probeInterval = time.Second
	// silentIntervals is how long a probe may go unanswered. They are counted and not
	// timed, so that a process which was itself frozen does not blame the database.
	silentIntervals = 3
)

var errHung = errors.New("PostgreSQL has stopped answering")

// watchdog turns a database that hangs into one that is down. While a probe on a connection of its own goes unanswered,
// the pool's connections are cut and new ones refused. So no query needs a deadline, and a long one is left alone.
type watchdog struct {
	driver.Connector
	stop    context.CancelFunc
	probing sync.WaitGroup

	// probe has the one connection that is never cut.
	probe *sql.DB

	mu    sync.Mutex
	hung  bool
	conns map[*watchedConn]bool
}

// openWatched is stdlib.OpenDB with a watchdog, which ends when the pool is closed.
func openWatched(config pgx.ConnConfig) *sql.DB {
	probeConfig := *config.Copy()
	probeConfig.ConnectTimeout = 0
	// A probe is one ping, so the driver is not to send its own first.
	probe := stdlib.OpenDB(probeConfig, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
	ctx, stop := context.WithCancel(context.Background())
	w := &watchdog{stop: stop, probe: probe, conns: map[*watchedConn]bool{}}
	config.DialFunc = w.guard(config.DialFunc)
	w.Connector = stdlib.GetConnector(config)
	w.probing.Go(func() { w.watch(ctx) })
	return sql.OpenDB(w)
}

// Close is called by the pool's.
func (w *watchdog) Close() error {
	w.stop()
	w.probing.Wait()
	_ = w.probe.Close() // It is closed even if the goodbye fails.
	return nil
}

func (w *watchdog) watch(ctx context.Context) {
	for {
		select {
		case <-time.After(probeInterval):
			w.setHung(w.silent(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// silent probes the database. A refusal is an answer too: callers get that quickly without help.
func (w *watchdog) silent(ctx context.Context) bool {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for range silentIntervals {
			select {
			case <-time.After(probeInterval):
			case <-ctx.Done():
				return
			}
		}
		giveUp(errHung)
	}()
	return w.probe.PingContext(ctx) != nil && errors.Is(context.Cause(ctx), errHung)
}

func (w *watchdog) setHung(hung bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hung = hung
	if hung {
		for conn := range w.conns {
			_ = conn.Conn.Close()
		}
		clear(w.conns)
	}
}

func (w *watchdog) guard(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		w.mu.Lock()
		hung := w.hung
		w.mu.Unlock()
		if hung {
			return nil, errHung
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		watched := &watchedConn{Conn: conn, watchdog: w}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.conns[watched] = true
		return watched, nil
	}
}

type watchedConn struct {
	net.Conn
	watchdog *watchdog
}

func (c *watchedConn) Close() error {
	c.watchdog.mu.Lock()
	delete(c.watchdog.conns, c)
	c.watchdog.mu.Unlock()
	return c.Conn.Close()
}
