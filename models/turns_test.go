package models

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twokey/twokey/internal/testenv"
)

func TestPartiesTakeTurnsToWrite(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		line := newTurns(1)
		pass, err := line.take(t.Context())
		testenv.Must(t, err)
		ended, end := context.WithCancel(t.Context())
		end()
		var order []string
		for _, party := range []string{"loud", "loud", "loud", "quiet", "other", "quiet"} {
			_, err := line.take(AsParty(ended, party))
			testenv.ErrorIs(t, err, context.Canceled)
			go func() {
				if pass, err := line.take(AsParty(t.Context(), party)); err == nil {
					order = append(order, party)
					pass()
				}
			}()
			synctest.Wait()
		}
		pass()
		synctest.Wait()
		testenv.Equal(t, order, []string{"loud", "quiet", "other", "loud", "quiet", "loud"})
		testenv.Equal(t, []int{line.free, len(line.held), len(line.waiting), len(line.rotation)}, []int{1, 0, 0, 0})
	})
}

func TestAFloodHoldsFewTurnsWhileAnotherPartyIsActive(t *testing.T) {
	t.Parallel()
	line, now := newTurns(8), time.Now()
	line.leave("", line.join("", now), now)
	var flood []chan struct{}
	for range 30 {
		flood = append(flood, line.join("loud", now))
	}
	testenv.Equal(t, line.held, map[string]int{"loud": 8})

	quiet := line.join("quiet", now)
	for _, turn := range flood[:10] {
		line.leave("loud", turn, now)
	}
	for range 3 {
		line.join("", now)
	}
	testenv.Equal(t, line.held, map[string]int{"loud": turnsInCompany, "quiet": 1, "": 3})

	line.leave("quiet", quiet, now.Add(activeFor))
	testenv.Equal(t, line.held, map[string]int{"loud": 5, "": 3})
}
