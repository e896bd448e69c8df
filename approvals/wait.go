package approvals

import (
	"context"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Recheck is how often a watcher looks for itself, in case a wake-up was lost.
const Recheck = 2 * time.Second

// Watch signals after any action changes. Signals can be lost, so also look every Recheck.
func (s *Service) Watch() (changed <-chan struct{}, stop func()) { return s.queue.Watch("") }

// Wait returns the action once reached accepts its status, or as it stands when patience ends.
func (s *Service) Wait(
	ctx context.Context, caller auth.Caller, id string, reached func(api.Status) bool, patience <-chan struct{},
) (*models.Action, error) {
	changed, stop := s.queue.Watch(id)
	defer stop()
	for last := false; ; {
		action, err := s.Get(ctx, caller, id)
		if err != nil || last || reached(action.Status) {
			return action, err
		}
		select {
		case <-changed:
		case <-time.After(Recheck):
		case <-patience:
			last = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
