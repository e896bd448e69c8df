//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"runtime"
)

// SelfTest always fails, since bubblewrap needs Linux.
func (Bubblewrap) SelfTest(context.Context) *Fault {
	return &Fault{Cause: "the sandbox needs Linux, and this is " + runtime.GOOS, Remedy: "Run Twokey in a Linux virtual machine."}
}

// Run runs nothing.
func (Bubblewrap) Run(context.Context, Command) (int, error) { return 0, errors.ErrUnsupported }
