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

// Unwatched returns the flags that go with -race. They exempt libraries that are many times slower when watched,
// and that work on memory of their own: SQLite, which is C translated to Go, the password hash, and CEL's parser.
func Unwatched() []string {
	var flags []string
	for _, library := range []string{
		"modernc.org/sqlite/lib", "modernc.org/libc", "modernc.org/memory",
		"golang.org/x/crypto/argon2", "github.com/antlr4-go/antlr/v4",
	} {
		flags = append(flags, "-gcflags="+library+"=-race=false")
	}
	return flags
}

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
