package models

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/twokey/twokey/internal/testenv"
)

func TestPartiesTakeTurnsToWrite(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		line := newTurns(1)
		testenv.Must(t, line.take(t.Context()))
		ended, end := context.WithCancel(t.Context())
		end()
		var order []string
		for _, party := range []string{"loud", "loud", "loud", "quiet", "other", "quiet"} {
			testenv.Equal(t, errors.Is(line.take(AsParty(ended, party)), context.Canceled), true)
			go func() {
				if line.take(AsParty(t.Context(), party)) == nil {
					order = append(order, party)
					line.pass()
				}
			}()
			synctest.Wait()
		}
		line.pass()
		synctest.Wait()
		testenv.Equal(t, order, []string{"loud", "quiet", "other", "loud", "quiet", "loud"})

		line.leave("late", line.join("late")) // Its turn had come already.
		testenv.Equal(t, []int{line.free, len(line.waiting), len(line.rotation)}, []int{1, 0, 0})
	})
}
