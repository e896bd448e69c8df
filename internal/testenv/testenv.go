// Package testenv gives tests the real services that they need, and a few checks.
package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/twokey/twokey/internal/throwaway"
)

// The variables through which `make test` talks to the tests.
const (
	// PostgresVariable holds the URL of a server on which tests may create databases.
	PostgresVariable = "TWOKEY_TEST_POSTGRES"
	// SkipsVariable names a file that collects what could not be set up.
	SkipsVariable = "TWOKEY_TEST_SKIPS"
	// DataVariable names a folder of outside data, which is not part of the repository.
	DataVariable = "TWOKEY_TEST_DATA"
	// ChromiumVariable names the browser, in place of the one that the tests would find.
	ChromiumVariable = "TWOKEY_TEST_CHROMIUM"
	// NodeVariable names a Node.js of version 22 or later, where the one on the PATH is older.
	NodeVariable = "TWOKEY_TEST_NODE"
	// PythonVariable names the Python of scripts/install-python-tools, which can build the Python package offline.
	PythonVariable = "TWOKEY_TEST_PYTHON"
)

// MigratedTemplate is the database that `make test` migrates once, for tests to copy.
const MigratedTemplate = "template1"

// Missing skips the test for want of a program, and tells `make test` so.
func Missing(t testing.TB, what string) {
	t.Helper()
	if path := os.Getenv(SkipsVariable); path != "" {
		file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
		Must(t, err)
		_, err = fmt.Fprintln(file, what)
		Must(t, errors.Join(err, file.Close()))
	}
	t.Skipf("needs %s, which `make test` sets up", what)
}

// PostgresURL returns the URL of an empty database that is dropped when the test ends.
func PostgresURL(t testing.TB) string {
	t.Helper()
	return copyDatabase(t, "template0")
}

// MigratedPostgresURL is PostgresURL for a database that has Twokey's tables already.
func MigratedPostgresURL(t testing.TB) string {
	t.Helper()
	return copyDatabase(t, MigratedTemplate)
}

func copyDatabase(t testing.TB, template string) string {
	t.Helper()
	server := os.Getenv(PostgresVariable)
	if server == "" {
		Missing(t, "PostgreSQL")
	}
	run := func(statement string) {
		ctx := context.WithoutCancel(t.Context())
		conn, err := pgx.Connect(ctx, server)
		Must(t, err)
		_, err = conn.Exec(ctx, statement)
		Must(t, errors.Join(err, conn.Close(ctx)))
	}
	name := "test_" + strings.ToLower(rand.Text())
	run("CREATE DATABASE " + name + " TEMPLATE " + template)
	t.Cleanup(func() { run("DROP DATABASE " + name + " WITH (FORCE)") })

	location, err := url.Parse(server)
	Must(t, err)
	location.Path = name
	return location.String()
}

// Redis starts a Redis server for this test alone.
func Redis(t testing.TB) *throwaway.Service {
	t.Helper()
	started, err := throwaway.Redis(t.Context())
	return closeAtEnd(t, "Redis", started, err)
}

// RedisTLS is Redis, with a server that speaks only TLS.
func RedisTLS(t testing.TB, pair KeyPair) *throwaway.Service {
	t.Helper()
	started, err := throwaway.RedisTLS(t.Context(), pair.CertFile, pair.KeyFile)
	return closeAtEnd(t, "Redis", started, err)
}

// OwnPostgres starts a PostgreSQL server for a test that needs to stop it.
func OwnPostgres(t testing.TB) *throwaway.Service {
	t.Helper()
	started, err := throwaway.Postgres(t.Context())
	return closeAtEnd(t, "PostgreSQL", started, err)
}

// closeAtEnd skips the test if the service is not installed.
func closeAtEnd(t testing.TB, name string, started *throwaway.Service, err error) *throwaway.Service {
	t.Helper()
	if errors.Is(err, throwaway.ErrNotInstalled) {
		Missing(t, name)
	}
	Must(t, err)
	t.Cleanup(func() { Must(t, started.Close()) })
	return started
}

// Data returns a folder of outside data, or skips the test.
func Data(t testing.TB, name string) string {
	t.Helper()
	root := os.Getenv(DataVariable)
	if root == "" {
		t.Skipf("set %s to a folder that holds %s/ to run this test", DataVariable, name)
	}
	return filepath.Join(root, name)
}

// Bubblewrap skips the test unless the sandbox's program is installed.
func Bubblewrap(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the sandbox needs Linux")
	}
	if _, err := exec.LookPath("bwrap"); err != nil {
		Missing(t, "bubblewrap")
	}
}

// Node22 returns a Node.js of version 22 or later, or skips the test.
func Node22(t testing.TB) string {
	t.Helper()
	node := cmp.Or(os.Getenv(NodeVariable), "node")
	if exec.CommandContext(t.Context(), node, "-e", "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)").Run() != nil {
		Missing(t, "Node.js 22")
	}
	return node
}
