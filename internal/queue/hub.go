package queue

import "sync"

// hub fans wake-ups out to the watchers in this process.
type hub struct {
	mu       sync.Mutex
	watchers map[string]map[chan struct{}]bool
}

func (h *hub) Watch(actionID string) (<-chan struct{}, func()) {
	changed := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watchers == nil {
		h.watchers = map[string]map[chan struct{}]bool{}
	}
	if h.watchers[actionID] == nil {
		h.watchers[actionID] = map[chan struct{}]bool{}
	}
	h.watchers[actionID][changed] = true
	return changed, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.watchers[actionID], changed); len(h.watchers[actionID]) == 0 {
			delete(h.watchers, actionID)
		}
	}
}

func (h *hub) wake(actionID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, topic := range []string{actionID, ""} {
		for changed := range h.watchers[topic] {
			offer(changed, struct{}{})
		}
	}
}
