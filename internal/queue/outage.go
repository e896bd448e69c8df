package queue

import (
	"log/slog"
	"sync"
)

// outage logs when Redis goes away and when it is back, and not for every message in between.
type outage struct {
	mu   sync.Mutex
	down bool
}

func (o *outage) note(log *slog.Logger, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && !o.down:
		log.Warn("Redis is unreachable; until it is back, work starts a few seconds late", "error", err)
	case err == nil && o.down:
		log.Info("Redis is reachable again")
	}
	o.down = err != nil
}
