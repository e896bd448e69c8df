package dispatch

import (
	"cmp"
	"sync"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/queue"
)

// DefaultSlots is how many actions a worker works on at once.
const DefaultSlots = 128

// pair is one agent's use of one tool.
type pair struct{ agent, tool uint32 }

// lane holds jobs that have the same claim to a slot.
type lane struct {
	pair
	// approved is false for an action that is still to be authorized.
	approved bool
}

func laneOf(j queue.Job) lane {
	return lane{pair{j.Agent, j.Tool}, j.Status != api.StatusSubmitted && j.Status != api.StatusPending}
}

// slots shares a worker between agents and tools. Each may hold slots only in proportion to those that it leaves free,
// so whatever floods or hangs leaves room for the rest. What is set aside is only in memory: the sweeper covers its loss.
type slots struct {
	mu   sync.Mutex
	size int
	// running is keyed by action. It holds the job, if any, that came for the same action meanwhile.
	running         map[string]*queue.Job
	byPair          holdings[pair]
	byAgent, byTool holdings[uint32]

	// lanes holds the jobs that are set aside, in order, and arrivals numbers them.
	lanes    map[lane][]queue.Job
	arrivals map[queue.Job]uint64
	arrived  uint64
}

func newSlots(size int) *slots {
	return &slots{
		size: size, running: map[string]*queue.Job{}, byPair: holdings[pair]{}, byAgent: holdings[uint32]{}, byTool: holdings[uint32]{},
		lanes: map[lane][]queue.Job{}, arrivals: map[queue.Job]uint64{},
	}
}

// take gives the job a slot, or else sets it aside for release to return.
func (s *slots) take(j queue.Job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasRoom(laneOf(j)) {
		s.setAside(j)
		return false
	}
	return s.start(j)
}

// waiting reports whether the job is set aside.
func (s *slots) waiting(j queue.Job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.arrivals[j] != 0
}

// release frees a job's slot, and returns the jobs that have now been given one.
func (s *slots) release(j queue.Job) (started []queue.Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if again := s.running[j.ActionID]; again != nil {
		s.setAside(*again)
	}
	delete(s.running, j.ActionID)
	s.count(j, -1)
	for next, ok := s.next(); ok; next, ok = s.next() {
		if s.start(next) {
			started = append(started, next)
		}
	}
	return started
}

// hasRoom lets a pair have a quarter of the slots, and an agent or a tool two thirds, or less as others take theirs.
// Authorizing counts fewer of them as free, which keeps the difference for approved actions.
func (s *slots) hasRoom(l lane) bool {
	free := s.size - len(s.running)
	if !l.approved {
		free = free * 3 / 4
	}
	return s.byPair[l.pair]*3 < free && max(s.byAgent[l.agent], s.byTool[l.tool]) < free*2
}

// start gives no action a second slot, however often a slow one is delivered again.
func (s *slots) start(j queue.Job) bool {
	if _, running := s.running[j.ActionID]; running {
		s.running[j.ActionID] = &j
		return false
	}
	s.running[j.ActionID] = nil
	s.count(j, 1)
	return true
}

func (s *slots) count(j queue.Job, n int) {
	s.byPair.add(laneOf(j).pair, n)
	s.byAgent.add(j.Agent, n)
	s.byTool.add(j.Tool, n)
}

func (s *slots) setAside(j queue.Job) {
	if s.arrivals[j] == 0 {
		s.arrived++
		s.arrivals[j], s.lanes[laneOf(j)] = s.arrived, append(s.lanes[laneOf(j)], j)
	}
}

// next removes and returns the job that goes first, of those set aside that there is room for.
func (s *slots) next() (first queue.Job, found bool) {
	for l, jobs := range s.lanes {
		if s.hasRoom(l) && (!found || s.ahead(jobs[0], first)) {
			first, found = jobs[0], true
		}
	}
	if found {
		delete(s.arrivals, first)
		l := laneOf(first)
		if s.lanes[l] = s.lanes[l][1:]; len(s.lanes[l]) == 0 {
			delete(s.lanes, l)
		}
	}
	return first, found
}

// ahead puts approved work first, then the agent that holds the fewest slots, then the longest wait.
func (s *slots) ahead(a, b queue.Job) bool {
	if approved := laneOf(a).approved; approved != laneOf(b).approved {
		return approved
	}
	return cmp.Or(cmp.Compare(s.byAgent[a.Agent], s.byAgent[b.Agent]), cmp.Compare(s.arrivals[a], s.arrivals[b])) < 0
}

// holdings counts by key, and keeps no zeros.
type holdings[Key comparable] map[Key]int

func (t holdings[Key]) add(key Key, n int) {
	if t[key] += n; t[key] == 0 {
		delete(t, key)
	}
}
