package serve

import "sync"

// quota is an amount that holders share. It refuses, and never makes anyone wait.
type quota struct {
	total, each int

	mu    sync.Mutex
	taken int
	held  map[string]int
}

func newQuota(total, each int) *quota {
	return &quota{total: total, each: each, held: map[string]int{}}
}

func (q *quota) take(holder string, amount int) (release func(), ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken+amount > q.total || q.held[holder]+amount > q.each {
		return nil, false
	}
	q.taken += amount
	q.held[holder] += amount
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.taken -= amount
		if q.held[holder] -= amount; q.held[holder] == 0 {
			delete(q.held, holder)
		}
	}, true
}

func (q *quota) used() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken
}
