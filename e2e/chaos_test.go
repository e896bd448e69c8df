package e2e

import (
	"errors"
	"io"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/twokey/twokey/harness/chaos"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

func TestAShortStormOfRacesAndFaultsBreaksNoPromise(t *testing.T) {
	t.Parallel()
	programs := stormPrograms(t)
	for name, distributed := range map[string]bool{"embedded": false, "distributed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := chaos.Storm(t.Context(), chaos.Setup{Bin: programs, Distributed: distributed, Seed: 1, Actions: 100, Out: t.Output(), Log: io.Discard})
			if errors.Is(err, throwaway.ErrNotInstalled) {
				testenv.Missing(t, "PostgreSQL and Redis")
			}
			testenv.Must(t, err)
		})
	}
}

// stormPrograms are watched for races whenever the tests are. One that finds a race exits with an error.
// The other tests here run plain programs, which are several times faster.
func stormPrograms(t *testing.T) string {
	info, _ := debug.ReadBuildInfo()
	if !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return bin
	}
	watched := t.TempDir()
	testenv.Must(t, throwaway.Build(t.Context(), watched, append(throwaway.Unwatched(), "-race", withoutSymbols)...))
	return watched
}
