// Command runtests runs `go test` with its own arguments beside a throwaway
// PostgreSQL server, and then lists what the tests could not set up.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "runtests:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	skips, err := os.CreateTemp("", "twokey-skips-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, skips.Close(), os.Remove(skips.Name())) }()

	test := exec.CommandContext(ctx, "go", append([]string{"test"}, args...)...)
	test.Cancel = func() error { return test.Process.Signal(os.Interrupt) }
	test.Stdout, test.Stderr = os.Stdout, os.Stderr
	// The race detector would idle for a second at the exit of every program that a test runs.
	test.Env = append(os.Environ(), testenv.SkipsVariable+"="+skips.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	// The linker, the tests and the programs that they run are short-lived, and can spare memory better than time.
	test.Env = append(test.Env, "GOGC="+cmp.Or(os.Getenv("GOGC"), "400"))
	if slices.Contains(args, "-race") {
		test.Args = slices.Insert(test.Args, 2, throwaway.Unwatched()...)
	}

	// The server holds hundreds of short-lived databases, and never waits for the disk.
	switch postgres, startErr := throwaway.Postgres(ctx, "--fsync=off", "--full-page-writes=off"); {
	case startErr == nil:
		defer func() { err = errors.Join(err, postgres.Close()) }()
		// Opening the template migrates it. That spares each test the migrations, which take longer than most tests do.
		template, openErr := models.OpenPostgres(ctx, postgres.URLOf(testenv.MigratedTemplate))
		if openErr != nil {
			return openErr
		}
		if err := template.Close(); err != nil {
			return err
		}
		test.Env = append(test.Env, testenv.PostgresVariable+"="+postgres.URL)
	case !errors.Is(startErr, throwaway.ErrNotInstalled):
		return startErr
	}
	return errors.Join(test.Run(), reportSkips(skips.Name()))
}

func reportSkips(path string) error {
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return err
	}
	missing := slices.Compact(slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(text)), "\n")))
	fmt.Printf("Skipped: the tests that need %s.\n", strings.Join(missing, ", "))
	if os.Getenv("CI") == "true" {
		return errors.New("with CI=true, a skip is a failure")
	}
	return nil
}
