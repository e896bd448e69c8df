// Package store has the SQL of the state machine. Apply runs commands on actions, many to a transaction.
// The rest reads and writes the rows that the packages around the state machine share with it.
package store

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Store is the database, audit log, keys and queue of a deployment.
type Store struct {
	DB    *models.DB
	Audit *audit.Log
	Keys  *keyring.Keyring
	Queue queue.Queue

	line                 line
	actions              *models.Loader[*models.Action]
	readings             *models.Loader[func(*gorm.DB) Reading]
	runsByID, runsByName *models.Loader[*models.Run]
	moveLog              *slog.Logger

	// compiled caches the policy that was last found in force, and bound that policy with its upstreams' tools.
	// recent is whichever of them was last returned.
	compiled, bound, recent atomic.Pointer[policy.Policy]
	// compiling is held to make either, so that a burst of calls does that once.
	compiling sync.Mutex
}

// New returns the store of a deployment.
func New(db *models.DB, log *audit.Log, keys *keyring.Keyring, jobs queue.Queue) *Store {
	s := &Store{DB: db, Audit: log, Keys: keys, Queue: jobs, moveLog: slog.New(slog.DiscardHandler)}
	s.actions = models.RowLoader(db, "FROM actions WHERE id IN ?", func(a *models.Action) string { return a.ID })
	s.readings = models.NewLoader(db, s.askReadings)
	s.runsByID = models.RowLoader(db, "FROM runs WHERE id IN ?", func(r *models.Run) string { return r.ID })
	s.runsByName = models.RowLoader(db, "FROM runs WHERE name_digest IN ?", func(r *models.Run) string { return r.NameDigest })
	return s
}

// LogMoves has every change of status logged once it has committed. Call it before the store is used.
func (s *Store) LogMoves(log *slog.Logger) { s.moveLog = log }

// Request is a command on one action, as the store sees it.
type Request struct {
	// ActionID names the action, unless Draft holds one that is still to be stored.
	ActionID string
	Draft    *models.Action
	// Replaces names a finished action whose repeat key the draft takes over, or is empty.
	Replaces string

	// Tenant names whose work it is. Batches are filled from tenants in turn, and with Urgent work first.
	Tenant string
	Urgent bool
	// Bytes is about how much it reads and writes, if that is known.
	Bytes int

	// Locks are held from before the clock is read. A batch has at most one request with each.
	Locks []string
	// Buckets are locked likewise, but a batch's requests can share them, and count each other.
	Buckets []string

	// Needs says what to load, once the action's row, claims and tallies are known.
	Needs  func(state State, now models.Instant) Needs
	Decide func(state State, facts Facts) (Change, error)
}

// State is the rows that a command may change.
type State struct {
	Action  *models.Action
	Claims  []models.Claim
	Tallies []models.Tally

	// These are loaded only for a command that needs them. Rows are added at the end, and never removed.
	Votes   []votes.Cast
	Viewers []models.Viewer
	Grants  []grants.Given
	Run     *models.Run
}

// Needs is what a command must know besides its action.
type Needs struct {
	// Votes is for State's Votes and Viewers, and Grants for those of the action's run.
	Votes, Grants, Run, Agent bool
	// Person is an id.
	Person string
	// Named holds the addresses of people whom rules may seat.
	Named []string
	// Queues names the targets that the action may take.
	Queues  []string
	Windows []Window
	// Budget is nil unless the action is to be held against its run's limits.
	Budget *BudgetQuery
	// Identical and Unknown ask for those precedents. The action would claim Targets.
	Identical, Unknown bool
	Targets            []string
}

// Window asks for the total of the other actions of a bucket that were authorized after one time, and up to another.
type Window struct {
	policy.Limit
	Currency    string
	After, UpTo models.Instant
}

// BudgetQuery holds what the questions about a run's earlier steps depend on.
type BudgetQuery struct {
	RejectedAfter models.Instant
	// Repeats is the limit, or nil. Writers names the tools whose success is progress.
	Repeats *int64
	Writers []string
}

// Facts is what a command goes by and cannot change. All of it was read under the batch's locks.
type Facts struct {
	Now models.Instant
	// Random is the source of new ids, and of the spread of retries.
	Random uint64
	Keys   *keyring.Keyring
	// Policy is the one in force, unless PolicyErr says why there is none.
	Policy    *policy.Policy
	PolicyErr error
	// Pauses is oldest first.
	Pauses []models.Pause

	// Loaded is what the command asked for. The rest answers it.
	Loaded Needs
	Agent  *models.Agent
	Person *models.Person
	// Named has the people with those addresses, and maybe others.
	Named []models.Person
	// Passkeys comes with the votes of an action that needs them. It has those of the voters and of Person, and maybe others.
	Passkeys []models.Passkey
	Queues   map[string]Queue
	// Usage has an entry for each of the windows.
	Usage []policy.Usage

	RunTotals []models.RunTotal
	// Rejected is the run's latest rejection of the same call, or nil. It has only who rejected it, and their comment.
	Rejected *models.Action
	// Looping is true if the run has made the same call as often as it may, and no progress meanwhile.
	Looping bool

	// Each of these is an action's id, or empty. Identical is the agent's same call, and Unknown an action whose outcome was.
	Identical, Unknown string
	// These are for a draft: the action that has its repeat key, and the first to bring untrusted content into its run.
	Resent, FirstUntrusted string
}

// Queue is the front of the line for one target, as actions' ids. First passes over those that a pause holds.
type Queue struct{ Holder, First string }

// Change is what a command decided. Nothing in it has any effect until it has committed.
type Change struct {
	State
	Events []audit.Entry

	// Revision holds new facts for the action's present revision, and Targets those that they were read from.
	Revision *models.Revision
	Targets  []models.ActionTarget
	// ForgetTargets removes the targets that the action had read.
	ForgetTargets bool
	// MarkWaiters tells all that wait for the action's targets that they may be its duplicates.
	MarkWaiters bool

	// Refusal is the caller's answer, if the change only records that the command was refused.
	Refusal error
	// Enqueue has a worker look at the action, and Moves are logged.
	Enqueue bool
	Moves   []Move
}

// Move is one change of status. An action's first has no From.
type Move struct {
	From, To api.Status
	Code     api.Code
}

// Result is an action before and after a command that has committed.
type Result struct{ Before, After *models.Action }
