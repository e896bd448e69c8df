// Package admission limits how much one agent can have stored.
package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
)

// Limits admits or refuses the submissions that reach one server.
type Limits struct {
	store   *store.Store
	intakes intakes
}

// New returns the default limits.
func New(stored *store.Store) *Limits {
	return &Limits{store: stored, intakes: intakes{maxOpen: DefaultMaxOpen, byAgent: map[string]*intake{}}}
}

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

// A denied call is stored like any other, with its arguments twice. These bound what that costs.
const (
	// largeCall is the size of arguments and reason above which a call is refused rather than stored only to be denied.
	largeCall = 16 << 10
	// maxDenied is how many bytes one agent's denied calls of the last deniedWindow may hold.
	maxDenied    = 16 << 20
	deniedWindow = time.Hour
	// callOverhead is what a call counts for besides its text.
	callOverhead = 1 << 10
	// deniedStep is how many bytes a server accepts between two counts.
	deniedStep = maxDenied / 8
)

// intake is one agent's way in, on this server.
type intake struct {
	storing      chan struct{}
	open, denied allowance
}

// allowance is how much may be stored before the database is counted again, so that few submissions need a count.
type allowance struct {
	mu        sync.Mutex
	left      int
	recountAt time.Time
}

// intakes holds one intake for each agent that has submitted.
type intakes struct {
	maxOpen int
	mu      sync.Mutex
	byAgent map[string]*intake
}

// SetMaxOpen replaces DefaultMaxOpen. Call it before the limits are shared.
func (l *Limits) SetMaxOpen(most int) { l.intakes.maxOpen = most }

func (all *intakes) of(agent string) *intake {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byAgent[agent] == nil {
		all.byAgent[agent] = &intake{storing: make(chan struct{}, storesAtOnce)}
	}
	return all.byAgent[agent]
}

// Within calls store, unless one of the agent's limits refuses the action.
func (l *Limits) Within(ctx context.Context, action *models.Action, store func() error) error {
	in := l.intakes.of(action.Agent)
	select {
	case in.storing <- struct{}{}:
		defer func() { <-in.storing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := l.checkDenied(ctx, in, action)
	if err == nil {
		err = l.checkOpen(ctx, in, action)
	}
	if err == nil {
		return store()
	}
	return err
}

// spend takes from the allowance. Once that is used up, room says how much more the limit allows.
func (a *allowance) spend(cost int, room func() (int, error)) (allowed bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if began := time.Now(); a.left <= 0 && !began.Before(a.recountAt) {
		left, err := room()
		if err != nil {
			return false, err
		}
		a.left = left
		if left <= 0 {
			a.recountAt = time.Now().Add(min(recountFactor*time.Since(began), fullRetry))
		}
	}
	if a.left <= 0 {
		return false, nil
	}
	a.left -= cost
	return true, nil
}

func (l *Limits) checkOpen(ctx context.Context, in *intake, action *models.Action) error {
	most := l.intakes.maxOpen
	allowed, err := in.open.spend(1, func() (int, error) {
		open, err := l.countOpen(ctx, action.Agent)
		return min(most-open, most/countsPerLimit+1), err
	})
	if allowed || err != nil {
		return err
	}
	return api.Problemf(api.ProblemTooManyOpen,
		"The agent has reached its limit of open actions (%d). It can submit again once some have ended or been cancelled.", most).After(fullRetry)
}

// countOpen has the agent in a filter, so that the database reads the open actions and never the agent's whole history.
func (l *Limits) countOpen(ctx context.Context, agent string) (open int, err error) {
	err = l.store.DB.Read(ctx).Raw(`SELECT COUNT(*) FILTER (WHERE agent = ?) FROM actions
		WHERE status IN ('submitted', 'pending', 'approved', 'running')`, agent).Scan(&open).Error
	return open, err
}

// checkDenied refuses a large call to a tool that the agent lacks. Past maxDenied it refuses every call that is either,
// and still lets the agent's ordinary work through.
func (l *Limits) checkDenied(ctx context.Context, in *intake, action *models.Action) error {
	size := len(action.Arguments) + len(action.Reason)
	large := size > largeCall
	if large && l.lacksTool(ctx, action) {
		return api.Problemf(api.ProblemInvalidRequest,
			"This agent has no tool named %q. The call is over %d KiB, so it was not stored as a denied action.", action.Tool, largeCall>>10)
	}
	allowed, err := in.denied.spend(size+callOverhead, func() (int, error) {
		held, err := l.countDenied(ctx, action.Agent)
		return min(maxDenied-held, deniedStep), err
	})
	if allowed || err != nil || (!large && !l.lacksTool(ctx, action)) {
		return err
	}
	return api.Problemf(api.ProblemTooManyRequests,
		"The agent's calls that were denied in the last hour, with the large ones still being checked, have reached their limit (%d MiB). "+
			"Until they hold less, calls over %d KiB are refused, and so are calls to tools that it does not have.",
		maxDenied>>20, largeCall>>10).After(fullRetry)
}

// lacksTool is false unless that is certain: an upstream may be yet to list its tools. It does
// not tell another profile's tool from one that does not exist, so that an agent cannot probe for them.
func (l *Limits) lacksTool(ctx context.Context, action *models.Action) bool {
	inForce, err := l.store.Policy(ctx)
	if err != nil {
		return false
	}
	if upstream, remote := inForce.UpstreamOf(action.Tool); remote && !inForce.Listed(upstream) {
		return false
	}
	return !slices.ContainsFunc(inForce.Tools(action.Profile, api.Narrowing{}), func(tool api.Tool) bool { return tool.Name == action.Tool })
}

// countDenied includes the large calls that no worker has checked, or a burst would be stored before any was denied.
// The agent is in a filter, as for countOpen.
func (l *Limits) countDenied(ctx context.Context, agent string) (held int, err error) {
	const size = "octet_length(arguments) + octet_length(reason)"
	since := models.FirstID(models.ActionIDPrefix, models.InstantOf(time.Now().Add(-deniedWindow)))
	err = l.store.DB.Read(ctx).Raw(`SELECT COALESCE(SUM(`+size+` + ?) FILTER (WHERE agent = ? AND (status = 'denied' OR `+size+` > ?)), 0)
		FROM actions WHERE status IN ('submitted', 'denied') AND id > ?`, callOverhead, agent, largeCall, since).Scan(&held).Error
	return held, err
}
