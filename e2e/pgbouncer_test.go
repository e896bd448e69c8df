package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
)

const (
	// pooledConnections is far fewer than the programs open, so every server connection is shared.
	pooledConnections = 3
	pooledRefunds     = 16
	execMode          = "default_query_exec_mode=exec"
)

func TestBehindPgBouncerRefundsArePaidOnceAndLeaveNoSessionState(t *testing.T) {
	t.Parallel()
	for name, namesTheMode := range map[string]bool{"with the query mode in the URL": true, "without it": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, pooler := behindPgBouncer(t, pooledConnections)
			databaseURL := pooler
			if namesTheMode {
				databaseURL = withExecMode(t, pooler)
			}
			r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+databaseURL)
			testenv.Must(t, r.migrateAndRefund())
			r.paid(slices.Repeat([]shop.Cents{200000}, pooledRefunds)...)
			testenv.Must(t, r.Close())
			testenv.Equal(t, sessionState(t, pooler), []string(nil))
		})
	}
}

func TestProgramsThatStartTogetherMigrateThroughAPoolOfTwo(t *testing.T) {
	t.Parallel()
	_, pooler := behindPgBouncer(t, 2)
	var starts errgroup.Group
	for range 4 {
		starts.Go(func() error {
			db, err := models.OpenPostgres(t.Context(), pooler)
			if err != nil {
				return err
			}
			return db.Close()
		})
	}
	testenv.Must(t, starts.Wait())
}

func TestSessionStateBehindPgBouncerIsNoticed(t *testing.T) {
	t.Parallel()
	_, pooler := behindPgBouncer(t, pooledConnections)
	conn, err := pgx.Connect(t.Context(), withExecMode(t, pooler))
	testenv.Must(t, err)
	for _, statement := range []string{
		"SELECT pg_advisory_lock(7)", "LISTEN news", "PREPARE one AS SELECT 1", "SET lock_timeout = '1s'", "CREATE TEMPORARY TABLE notes ()",
	} {
		_, err := conn.Exec(t.Context(), statement)
		testenv.Must(t, err)
	}
	testenv.Must(t, conn.Close(t.Context()))
	testenv.Equal(t, sessionState(t, pooler), []string{"advisory lock 7", "listening on news", "prepared one", "setting lock_timeout", "table notes"})
}

// behindPgBouncer returns a distributed rig with an empty database, and the URL of a pooler before it.
func behindPgBouncer(t *testing.T, connections int) (r *rig, poolerURL string) {
	t.Helper()
	r = distributed(t)
	pooler, err := throwaway.PgBouncer(t.Context(), r.database, connections)
	if errors.Is(err, throwaway.ErrNotInstalled) {
		testenv.Missing(t, "PgBouncer")
	}
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, errors.Join(r.Close(), pooler.Close())) })
	return r, pooler.URL
}

func withExecMode(t *testing.T, databaseURL string) string {
	t.Helper()
	location, err := url.Parse(databaseURL)
	testenv.Must(t, err)
	location.RawQuery = execMode + "&" + location.RawQuery
	return location.String()
}

// migrateAndRefund starts the programs, takes two-person refunds through them all at once, and verifies the audit log.
func (r *rig) migrateAndRefund() error {
	ctx := r.t.Context()
	server, err := r.StartServer(ctx)
	if err != nil {
		return err
	}
	if _, err := r.StartWorker(ctx); err != nil {
		return err
	}
	key, agentErr := r.AddAgent(ctx, "support-bot", "support")
	support, supportErr := r.AddPerson(ctx, "support@example.com", "--role", "reviewer", "--group", "support")
	finance, financeErr := r.AddPerson(ctx, "finance@example.com", "--role", "reviewer", "--group", "finance")
	if err := errors.Join(agentErr, supportErr, financeErr); err != nil {
		return err
	}
	// Its own transport, so that no spare connection holds up the server's stop.
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	connect := func(credential string) *client.Client {
		c := client.New(server.URL, credential)
		// A retry would hide an error that only some server connections give.
		c.HTTP, c.RetryFor, c.WaitRetryFor = &http.Client{Transport: transport}, 0, 0
		return c
	}
	pooled := site{connect(key), connect(support), connect(finance)}

	bounded, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	refunds, bounded := errgroup.WithContext(bounded)
	for i := range pooledRefunds {
		refunds.Go(func() error {
			return refundAcross(bounded, pooled, pooled, refund("refund_order", r.newOrder(), 2000), fmt.Sprint("refund-", i))
		})
	}
	if err := refunds.Wait(); err != nil {
		return err
	}
	_, err = r.Twokey(ctx, "", "audit", "verify")
	return err
}

// PgBouncer itself sets the settings that are left out, for each client.
const sessionStateQuery = `
	SELECT 'setting ' || name FROM pg_settings WHERE source = 'session'
		AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
	UNION ALL SELECT 'advisory lock ' || objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
	UNION ALL SELECT 'listening on ' || channel FROM pg_listening_channels() AS channel
	UNION ALL SELECT 'prepared ' || name FROM pg_prepared_statements
	UNION ALL SELECT 'table ' || relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()`

// sessionState lists what earlier clients have left on the pooler's server connections. It holds them all at once, to miss none.
func sessionState(t *testing.T, poolerURL string) (left []string) {
	t.Helper()
	ctx, began, used := t.Context(), time.Now(), false
	for range pooledConnections {
		conn, err := pgx.Connect(ctx, withExecMode(t, poolerURL))
		testenv.Must(t, err)
		defer func() { testenv.Must(t, conn.Close(ctx)) }()
		tx, err := conn.Begin(ctx)
		testenv.Must(t, err)
		var opened time.Time
		testenv.Must(t, tx.QueryRow(ctx, "SELECT backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()").Scan(&opened))
		used = used || opened.Before(began)
		rows, err := tx.Query(ctx, sessionStateQuery)
		testenv.Must(t, err)
		state, err := pgx.CollectRows(rows, pgx.RowTo[string])
		testenv.Must(t, err)
		left = append(left, state...)
	}
	if !used {
		t.Fatal("the pooler kept none of the server connections that were used")
	}
	slices.Sort(left)
	return left
}
