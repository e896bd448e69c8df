package approvals

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func jobIn(agent, tool string, approved bool, n int) job {
	return job{lane{pair{agent, tool}, approved}, fmt.Sprint(agent, tool, approved, n)}
}

func TestAFloodLeavesSlotsForOthers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flood func(n int) job
		holds int
	}{
		"one agent's calls of one tool": {func(n int) job { return jobIn("loud", "slow", true, n) }, 32},
		"its submissions":               {func(n int) job { return jobIn("loud", "slow", false, n) }, 26},
		"one agent with many tools":     {func(n int) job { return jobIn("loud", fmt.Sprint(n), true, n) }, 86},
		"one tool with many agents":     {func(n int) job { return jobIn(fmt.Sprint(n), "slow", true, n) }, 86},
		"everyone's submissions":        {func(n int) job { return jobIn(fmt.Sprint(n), fmt.Sprint(n), false, n) }, DefaultSlots - 1},
		"one action, again and again":   {func(int) job { return jobIn("loud", "slow", true, 0) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSlots(DefaultSlots)
			var running []job
			sent, ran := map[job]bool{}, map[job]bool{}
			for n := range 4 * DefaultSlots {
				if sent[c.flood(n)] = true; s.take(c.flood(n)) {
					running = append(running, c.flood(n))
				}
			}
			testenv.Equal(t, len(running), c.holds)
			quiet := jobIn("quiet", "sound", true, 0)
			testenv.Equal(t, s.take(quiet), true)

			// All that was set aside runs as slots come free, and leaves nothing behind.
			for running, sent[quiet] = append(running, quiet), true; len(running) > 0; running = running[1:] {
				ran[running[0]] = true
				running = append(running, s.release(running[0])...)
			}
			testenv.Equal(t, len(ran), len(sent))
			testenv.Equal(t, len(s.running)+len(s.lanes)+len(s.arrivals)+len(s.byPair)+len(s.byAgent)+len(s.byTool), 0)
		})
	}
}

func TestFreedSlotsGoToApprovedWorkAndThenToTheQuietestAgent(t *testing.T) {
	t.Parallel()
	s := newSlots(8)
	holder := func(n int) job { return jobIn(fmt.Sprint(n), fmt.Sprint(n), true, 0) }
	for n := range 8 {
		s.take(holder(n))
	}
	submitted, busy := jobIn("new", "a", false, 0), jobIn("7", "b", true, 0)
	first, second := jobIn("idle", "c", true, 0), jobIn("also idle", "d", true, 0)
	for _, j := range []job{submitted, busy, first, second, first} {
		testenv.Equal(t, s.take(j), false)
	}
	var order []string
	for n := range 7 {
		for _, j := range s.release(holder(n)) {
			order = append(order, j.id)
		}
	}
	testenv.Equal(t, order, []string{first.id, second.id, busy.id, submitted.id})
}
