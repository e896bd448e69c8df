package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy/calls"
)

var errCannotMount = errors.New("the worker is root, but may not mount")

// probe fails unless the workspace is writable, the rest is not, and the limits are set.
const probe = `echo >/work/probe && ! test -w /usr && ! test -w / && ! test -e /proc && test "$(ulimit -v)" != unlimited`

// SelfTest implements Runner.
func (b Bubblewrap) SelfTest(ctx context.Context) *Fault {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return &Fault{Cause: "pidfd_open failed: " + err.Error(), Remedy: "Use Linux 5.14 or later."}
	}
	release(os.NewFile(uintptr(self), "self"))

	folder, err := os.MkdirTemp("", "twokey-self-test-")
	if err == nil {
		defer func() { _ = os.RemoveAll(folder) }() // At worst, an empty line stays behind.
		if os.Geteuid() == 0 {
			err = os.Chown(folder, nobody, nobody)
		}
	}
	if err != nil {
		return &Fault{Cause: "the self-test has no folder to work in: " + err.Error(), Remedy: "Give the worker a writable /tmp, or set TMPDIR."}
	}
	var said strings.Builder
	status, err := b.Run(ctx, Command{
		Argv: []string{"sh", "-c", probe}, Roots: []calls.Root{{At: calls.WorkDir, Host: folder}},
		Limits: calls.SandboxLimits{MemoryBytes: 256 << 20, Processes: 4, FileBytes: 1 << 20, TmpBytes: 1 << 20},
		Stderr: &said,
	})
	if err == nil && status == 0 {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("the self-test exited with status %d", status)
	}
	cause := cmp.Or(strings.Join(strings.Fields(said.String()), " "), err.Error())
	return &Fault{Cause: strings.TrimSuffix(cause, "."), Remedy: remedy(err, cause)}
}

func remedy(err error, cause string) string {
	switch {
	case errors.Is(err, exec.ErrNotFound), strings.Contains(cause, "Unknown option"):
		return "Install bubblewrap 0.8 or later."
	case errors.Is(err, errCannotMount):
		return "Run the worker as an ordinary user."
	case strings.Contains(cause, "prlimit"):
		return "Install prlimit, which is part of util-linux."
	}
	return "Let bubblewrap create user namespaces, which Docker and Ubuntu forbid by default; docs/sandbox.md has the steps."
}
