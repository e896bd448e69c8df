// Package store has the SQL of the state machine. Apply runs commands on actions, many to a transaction.
// The rest reads and writes the rows that the packages around the state machine share with it.
package store

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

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
