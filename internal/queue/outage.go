package queue

import (
	"log/slog"
	"sync"
)

// outage logs when one use of Redis begins to fail and when all work again, and not for every message in between.
// Uses are kept apart because a Redis that is full or read-only refuses jobs, and still passes wake-ups on.
type outage struct {
	mu      sync.Mutex
	failing map[string]bool
}

func (o *outage) note(log *slog.Logger, use string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasDown := len(o.failing) > 0
	if err == nil {
		delete(o.failing, use)
	} else {
		o.failing[use] = true
	}
	switch down := len(o.failing) > 0; {
	case down && !wasDown:
		log.Warn("Redis is unreachable or refuses writes; until it is back, work starts a few seconds late", "error", named(err))
	case wasDown && !down:
		log.Info("Redis is reachable again")
	}
}
