// Package sandbox runs one command where it can reach nothing but its workspace.
package sandbox

import (
	"context"
	"io"

	"github.com/twokey/twokey/policy/calls"
)

// Runner is a way to confine commands. It must be safe for concurrent use.
type Runner interface {
	// SelfTest runs a command as Run would. If it fails, no other is given to Run.
	SelfTest(ctx context.Context) *Fault
	// Run returns the command's exit status, which is 128 + N after signal N, once all its processes
	// have ended. It ends them itself when ctx does. An error means that the command never started;
	// the error and the output may then hold paths of the host.
	Run(ctx context.Context, command Command) (status int, err error)
}

// Command is what a Runner runs. Its caller enforces the limits on time, output and the workspace's size,
// and the Runner the rest.
type Command struct {
	// Argv starts with a bare name, to be looked up in the system's folders. It runs in calls.WorkDir.
	Argv  []string
	Roots []calls.Root
	// Hidden lists what the command must neither read nor change in its roots. No link leads to any of them.
	Hidden         []Hidden
	Limits         calls.SandboxLimits
	Stdout, Stderr io.Writer
}

// MaxHidden is the most that a Command hides. Bubblewrap takes 9,000 arguments, and each mount slows its start.
const MaxHidden = 1000

// Hidden is a file or folder in a root, by the path that the command would use.
type Hidden struct {
	Path   string
	Folder bool
}

// Fault tells an operator why a Runner cannot work. It is not for agents.
type Fault struct{ Cause, Remedy string }

// Bubblewrap confines commands with Linux namespaces, resource limits and a seccomp filter.
type Bubblewrap struct {
	// Hidden lists files and folders that commands must not see, even if they lie in a system folder.
	Hidden []string
}
