// Package e2e drives the built programs from outside, as operators, agents and reviewers do.
package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/twokey/twokey/internal/throwaway"
)

// bin holds the programs, which are built once for all tests.
var bin string

// withoutSymbols halves the time that linking takes. Stack traces do not need them.
const withoutSymbols = "-ldflags=-s"

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "twokey-bin-"); err == nil {
		defer func() { _ = os.RemoveAll(bin) }()
		err = throwaway.Build(context.Background(), bin, withoutSymbols)
	}
	if err != nil {
		panic(fmt.Sprint("cannot build the programs: ", err))
	}
	m.Run()
	quitChromium()
}
