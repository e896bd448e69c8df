package throwaway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const commands = "github.com/twokey/twokey/cmd/"

// UnwatchedSQLite goes with -race. SQLite is C translated to Go, and is many times slower when watched for races.
const UnwatchedSQLite = "-gcflags=modernc.org/sqlite/lib=-race=false"

// Build compiles server, worker and twokey into a folder. It needs Go, and a working folder inside the checkout.
func Build(ctx context.Context, bin string, flags ...string) error {
	args := slices.Concat([]string{"build", "-o", bin + string(filepath.Separator)}, flags,
		[]string{commands + "server", commands + "worker", commands + "twokey"})
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// WithPrograms gives fn a folder that holds the programs: bin, or if that is empty, one that is built for the call.
func WithPrograms(ctx context.Context, bin string, fn func(bin string) error) (err error) {
	if bin != "" {
		return fn(bin)
	}
	if bin, err = os.MkdirTemp("", "twokey-bin-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()
	if err := Build(ctx, bin); err != nil {
		return err
	}
	return fn(bin)
}
