// Package approvals is the life of an action: the state machine and its transactions.
// No other code changes an action.
//
// Service is what people and agents can do, and Worker what happens in between.
// Every operation takes its caller explicitly, and authorizes and audits below HTTP.
package approvals

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// redeliverAfter is how long a job may go unhandled before the sweeper takes it for lost.
const redeliverAfter = 3 * time.Second

// Service submits, decides and shows actions.
type Service struct {
	db    *models.DB
	audit *audit.Log
	keys  *keyring.Keyring
	queue queue.Queue
	// moveLog is told of each change of status.
	moveLog *slog.Logger
	intakes intakes

	// compiled caches the policy that was last found in force, and bound that policy with its upstreams' tools.
	compiled, bound atomic.Pointer[policy.Policy]
	// compiling is held to make either, so that a burst of calls does that once.
	compiling sync.Mutex
}

// New returns the service of a deployment.
func New(db *models.DB, log *audit.Log, keys *keyring.Keyring, jobs queue.Queue) *Service {
	return &Service{
		db: db, audit: log, keys: keys, queue: jobs, moveLog: slog.New(slog.DiscardHandler),
		intakes: intakes{maxOpen: DefaultMaxOpen, byAgent: map[string]*intake{}},
	}
}

// errNotFound also answers for an action that the caller may not see.
var errNotFound = api.Problemf(api.ProblemNotFound, "There is no such action, or it is not yours to see.")
