package queue

import (
	"sync"

	"github.com/twokey/twokey/api"
)

// hub fans wake-ups out to the watchers in this process.
type hub struct {
	mu sync.Mutex
	// watchers is keyed by action. It holds what each watcher waits for.
	watchers map[string]map[chan struct{}]func(api.Status) bool
}

func (h *hub) Watch(actionID string, wanted func(api.Status) bool) (<-chan struct{}, func()) {
	changed := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watchers == nil {
		h.watchers = map[string]map[chan struct{}]func(api.Status) bool{}
	}
	if h.watchers[actionID] == nil {
		h.watchers[actionID] = map[chan struct{}]func(api.Status) bool{}
	}
	h.watchers[actionID][changed] = wanted
	return changed, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.watchers[actionID], changed)
		if len(h.watchers[actionID]) == 0 {
			delete(h.watchers, actionID)
		}
	}
}

func (h *hub) wake(changes []Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, change := range changes {
		for _, topic := range []string{change.ActionID, ""} {
			for changed, wanted := range h.watchers[topic] {
				if wanted == nil || wanted(change.Status) {
					offer(changed, struct{}{})
				}
			}
		}
	}
}
