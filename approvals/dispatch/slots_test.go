package dispatch

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
)

func jobIn(agent, tool string, approved bool, n int) queue.Job {
	status := map[bool]api.Status{false: api.StatusSubmitted, true: api.StatusApproved}[approved]
	return store.JobRow{ID: fmt.Sprint(agent, tool, approved, n), Agent: agent, Tool: tool, Status: status}.Job()
}

func TestAFloodLeavesSlotsForOthers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flood func(n int) queue.Job
		holds int
	}{
		"one agent's calls of one tool": {func(n int) queue.Job { return jobIn("loud", "slow", true, n) }, 32},
		"its submissions":               {func(n int) queue.Job { return jobIn("loud", "slow", false, n) }, 26},
		"one agent with many tools":     {func(n int) queue.Job { return jobIn("loud", fmt.Sprint(n), true, n) }, 86},
		"one tool with many agents":     {func(n int) queue.Job { return jobIn(fmt.Sprint(n), "slow", true, n) }, 86},
		"everyone's submissions":        {func(n int) queue.Job { return jobIn(fmt.Sprint(n), fmt.Sprint(n), false, n) }, DefaultSlots - 1},
		"one action, again and again":   {func(int) queue.Job { return jobIn("loud", "slow", true, 0) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSlots(DefaultSlots)
			var running []queue.Job
			sent, ran := map[queue.Job]bool{}, map[queue.Job]bool{}
			for n := range 4 * DefaultSlots {
				if sent[c.flood(n)] = true; s.take(c.flood(n)) {
					running = append(running, c.flood(n))
				}
			}
			testenv.Equal(t, len(running), c.holds)
			quiet := jobIn("quiet", "sound", true, 0)
			testenv.True(t, s.take(quiet))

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
	holder := func(n int) queue.Job { return jobIn(fmt.Sprint(n), fmt.Sprint(n), true, 0) }
	for n := range 8 {
		s.take(holder(n))
	}
	submitted, busy := jobIn("new", "a", false, 0), jobIn("7", "b", true, 0)
	first, second := jobIn("idle", "c", true, 0), jobIn("also idle", "d", true, 0)
	for _, j := range []queue.Job{submitted, busy, first, second, first} {
		testenv.False(t, s.take(j))
	}
	var order []string
	for n := range 7 {
		for _, j := range s.release(holder(n)) {
			order = append(order, j.ActionID)
		}
	}
	testenv.Equal(t, order, []string{first.ActionID, second.ActionID, busy.ActionID, submitted.ActionID})
}
