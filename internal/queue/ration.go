package queue

import (
	"sync"
	"time"
)

// rationedJobs is how many jobs of one agent go ahead in each second.
const rationedJobs = 10

// ration keeps a flood in one queue, and everyone else's jobs in another that goes first.
// asynq fetches one task at a time, so a worker that is short of CPU time falls behind.
type ration struct {
	mu    sync.Mutex
	since time.Time
	used  map[uint32]int
}

// allows counts a job of the agent, and reports whether it may go ahead.
func (r *ration) allows(agent uint32, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.since) >= time.Second {
		r.since, r.used = now, map[uint32]int{}
	}
	r.used[agent]++
	return r.used[agent] <= rationedJobs
}
