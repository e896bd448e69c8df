package approvals

import (
	"context"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

const (
	// DefaultMaxOpen is how many actions of one agent may be open at once.
	DefaultMaxOpen = 50_000
	// countsPerLimit sets how much of the limit a server hands out between two counts, and so how far each further server can overshoot it.
	countsPerLimit = 50
	// storesAtOnce is how many submissions of one agent may race past its limit.
	storesAtOnce = 8
	// At the limit, a count is reused for recountFactor times as long as it took, up to fullRetry.
	recountFactor = 20
	fullRetry     = 2 * time.Second
)

// intake is one agent's way in, on this server.
type intake struct {
	storing chan struct{}

	mu sync.Mutex
	// allowance is how many more actions may be stored before the open ones are counted again.
	allowance int
	recountAt time.Time
}

// intakes holds one intake for each agent that has submitted.
type intakes struct {
	maxOpen int
	mu      sync.Mutex
	byAgent map[string]*intake
}

// LimitOpenActions replaces DefaultMaxOpen. Call it before the service is shared.
func (s *Service) LimitOpenActions(most int) { s.intakes.maxOpen = most }

func (all *intakes) of(agent string) *intake {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byAgent[agent] == nil {
		all.byAgent[agent] = &intake{storing: make(chan struct{}, storesAtOnce)}
	}
	return all.byAgent[agent]
}

// withinLimit calls store, unless the agent has too many open actions. A repeat is errRepeat even then.
func (s *Service) withinLimit(ctx context.Context, action *models.Action, store func() error) error {
	in := s.intakes.of(action.Agent)
	select {
	case in.storing <- struct{}{}:
		defer func() { <-in.storing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	switch allowed, err := in.spend(s.intakes.maxOpen, func() (int, error) { return s.countOpen(ctx, action.Agent) }); {
	case err != nil:
		return err
	case !allowed:
		return s.refuseAsFull(ctx, action)
	}
	return store()
}

func (in *intake) spend(most int, count func() (int, error)) (allowed bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if began := time.Now(); in.allowance == 0 && !began.Before(in.recountAt) {
		open, err := count()
		if err != nil {
			return false, err
		}
		in.allowance = max(0, min(most-open, most/countsPerLimit+1))
		if open >= most {
			in.recountAt = time.Now().Add(min(recountFactor*time.Since(began), fullRetry))
		}
	}
	if in.allowance == 0 {
		return false, nil
	}
	in.allowance--
	return true, nil
}

// countOpen has the agent in a filter, so that the database reads the open actions and never the agent's whole history.
func (s *Service) countOpen(ctx context.Context, agent string) (open int, err error) {
	err = s.db.Read(ctx).Raw(`SELECT COUNT(*) FILTER (WHERE agent = ?) FROM actions
		WHERE status IN ('submitted', 'pending', 'approved', 'running')`, agent).Scan(&open).Error
	return open, err
}

func (s *Service) refuseAsFull(ctx context.Context, action *models.Action) error {
	if action.RepeatKey != "" {
		switch first, err := original(s.db.Read(ctx), action); {
		case err != nil:
			return err
		case first != nil:
			return errRepeat
		}
	}
	return api.Problemf(api.ProblemTooManyOpen,
		"The agent has reached its limit of open actions (%d). It can submit again once some have ended or been cancelled.", s.intakes.maxOpen).After(fullRetry)
}
