package e2e

import (
	"errors"
	"io"
	"testing"

	"github.com/twokey/twokey/internal/chaos"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

func TestAShortStormOfRacesAndFaultsBreaksNoPromise(t *testing.T) {
	t.Parallel()
	for name, distributed := range map[string]bool{"embedded": false, "distributed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := chaos.Storm(t.Context(), chaos.Setup{Bin: bin, Distributed: distributed, Seed: 1, Actions: 100, Out: t.Output(), Log: io.Discard})
			if errors.Is(err, throwaway.ErrNotInstalled) {
				testenv.Missing(t, "PostgreSQL and Redis")
			}
			testenv.Must(t, err)
		})
	}
}
