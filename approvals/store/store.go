// Package store reads and writes the rows that the state machine shares with the packages around it.
package store

import (
	"context"
	"hash/crc32"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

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

	// compiled caches the policy that was last found in force, and bound that policy with its upstreams' tools.
	compiled, bound atomic.Pointer[policy.Policy]
	// compiling is held to make either, so that a burst of calls does that once.
	compiling sync.Mutex
}

// New returns the store of a deployment.
func New(db *models.DB, log *audit.Log, keys *keyring.Keyring, jobs queue.Queue) *Store {
	return &Store{DB: db, Audit: log, Keys: keys, Queue: jobs}
}

// RedeliverAfter is how long a job may go unhandled before the sweeper takes it for lost.
const RedeliverAfter = 3 * time.Second

// JobFor returns the job that has a worker look at an action.
func JobFor(e models.Errand) queue.Job {
	return queue.Job{ActionID: e.ID, Status: e.Status, Agent: NameHash(e.Agent), Tool: NameHash(e.Tool)}
}

// NameHash stands for an agent's or a tool's name in a job.
func NameHash(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

// AsAgent has writes take their turns as the agent's, whether they store its actions or work on them.
func AsAgent(ctx context.Context, agent uint32) context.Context {
	return models.AsParty(ctx, strconv.Itoa(int(agent)))
}
