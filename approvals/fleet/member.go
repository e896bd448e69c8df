package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Member is one worker's place in the fleet.
type Member struct {
	store     *store.Store
	executor  *executor.Executor
	log       *slog.Logger
	heartbeat heartbeat
	listings  listings
}

// NewMember returns a member that has not yet reported.
func NewMember(stored *store.Store, tools *executor.Executor, log *slog.Logger) *Member {
	return &Member{store: stored, executor: tools, log: log}
}

const (
	// HeartbeatInterval is how often a worker or a server reports.
	HeartbeatInterval = 3 * time.Second
	// HeartbeatLife is how long a silent worker still counts as running.
	HeartbeatLife = 5 * HeartbeatInterval
)

// heartbeat is a worker's memory of its last report.
type heartbeat struct {
	sync.Mutex
	id, policyVersion string
	at                time.Time
	logged            []Problem
}

// Withdraw removes the worker's row, even if ctx has ended.
func (m *Member) Withdraw(ctx context.Context) {
	m.heartbeat.Lock()
	defer m.heartbeat.Unlock()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), HeartbeatInterval)
	defer cancel()
	// If this fails, the row lapses by itself.
	_ = m.store.DB.Write(parting, func(tx *models.Tx) error { return tx.Delete(&models.Worker{}, "id = ?", m.heartbeat.id).Error })
}

// Report publishes the worker's state if that is due or the policy is new, and logs each new problem.
func (m *Member) Report(ctx context.Context) error {
	last := &m.heartbeat
	last.Lock()
	defer last.Unlock()
	inForce, err := m.store.TrustedPolicy(ctx)
	if err != nil || inForce.Version == last.policyVersion && time.Since(last.at) < HeartbeatInterval {
		return err
	}
	if last.id == "" {
		last.id = rand.Text()
	}
	state := m.state(last.id, inForce)
	var workers Workers
	err = m.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		// One at a time, or two workers back from an outage could each wait to prune the other's row.
		tx.Lock("workers")
		if state.SeenAt, err = tx.Now(); err != nil {
			return err
		}
		if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&state).Error; err != nil {
			return err
		}
		if err := tx.Delete(&models.Worker{}, "seen_at <= ?", state.SeenAt.Add(-HeartbeatLife)).Error; err != nil {
			return err
		}
		workers, err = LiveAt(tx.DB, state.SeenAt)
		return err
	})
	if err != nil {
		return err
	}
	problems := workers.Problems(inForce)
	for _, problem := range problems {
		if !slices.Contains(last.logged, problem) {
			m.log.Warn(problem.Cause, "remedy", problem.Remedy)
		}
	}
	last.policyVersion, last.at, last.logged = inForce.Version, time.Now(), problems
	return nil
}

func (m *Member) state(id string, inForce *policy.Policy) models.Worker {
	host, err := os.Hostname()
	if err != nil {
		host = "an unnamed host"
	}
	state := models.Worker{ID: id, Host: models.Storable(host), UpstreamFaults: m.upstreamFaults(inForce)}
	state.MissingSecrets = m.executor.MissingSecrets(inForce.Secrets)
	if inForce.RunsCommands() {
		if fault := m.executor.SandboxFault(); fault != nil {
			state.SandboxFault, state.SandboxRemedy = models.Storable(fault.Cause), fault.Remedy
		}
	}
	if inForce.UsesWorkspaces() {
		marker, err := m.executor.WorkspaceMarker()
		if state.WorkspaceMarker = models.Storable(marker); err != nil {
			state.WorkspaceFault = models.Storable(err.Error())
		}
	}
	return state
}

// sharedReader is the executor as a policy.Reader, but refuses to look at what may be the wrong copy of a workspace.
type sharedReader struct {
	*executor.Executor
	member *Member
}

func (r sharedReader) Inspect(ctx context.Context, call calls.Call) (calls.Document, error) {
	if call.File == nil && call.Command == nil {
		return r.Executor.Inspect(ctx, call)
	}
	// Every worker reports before it looks, so of two that differ, the later one always knows.
	reportErr := r.member.Report(ctx)
	workers, err := Live(ctx, r.member.store)
	switch {
	case err != nil || reportErr != nil:
		return calls.Document{}, errors.New("the workers' storage could not be checked")
	case workers.divided():
		return calls.Document{}, &calls.Refusal{
			Code:   api.CodeToolNotAllowed,
			Reason: "File and command tools are off, because Twokey's workers do not share their storage. Only an admin can mend this.",
		}
	}
	return r.Executor.Inspect(ctx, call)
}

// Reader returns what the worker reads targets with.
func (m *Member) Reader() policy.Reader { return sharedReader{m.executor, m} }

// SharesStorage reports whether the files that this worker removes are gone for every other.
func (m *Member) SharesStorage(ctx context.Context) (bool, error) {
	if err := m.Report(ctx); err != nil {
		return false, err
	}
	workers, err := Live(ctx, m.store)
	return !workers.divided(), err
}

// listings is the last listing of each upstream that a worker has published. Each is published once, so that two
// workers whose upstreams disagree overwrite each other only as often as they list.
type listings struct {
	sync.Mutex
	published map[string]int64
}

// RefreshUpstreams keeps the upstreams of the policy in force running, and publishes what they have listed. It waits for none of them.
func (m *Member) RefreshUpstreams(ctx context.Context) error {
	m.listings.Lock()
	defer m.listings.Unlock()
	inForce, err := m.store.Policy(ctx)
	if err != nil {
		return err
	}
	m.executor.KeepServices(inForce.Version, inForce.Services)
	pool, published := m.executor.Upstreams(), map[string]int64{}
	pool.Keep(inForce.Upstreams())
	var failures []error
	for _, u := range inForce.Upstreams() {
		state := pool.State(u)
		fresh := state.Listing != m.listings.published[u.Name] && !inForce.Lists(u, state.Catalogue)
		if state.Listing != 0 && (fresh || !inForce.Listed(u)) {
			if err := m.store.PublishCatalogue(ctx, u, state.Catalogue); err != nil {
				failures = append(failures, err)
				continue
			}
		}
		published[u.Name] = state.Listing
	}
	m.listings.published = published
	return errors.Join(failures...)
}

// AwaitTurn waits until the services that an action needs have room for it, approved work first. See executor.AwaitTurn.
func (m *Member) AwaitTurn(ctx context.Context, a *models.Action, needs []calls.Need) (_ context.Context, end func()) {
	rank := pace.Allowed
	switch {
	case a.Status == api.StatusSubmitted, a.Status == api.StatusPending:
		rank = pace.Unapproved
	case a.Reviewed():
		rank = pace.Reviewed
	}
	return m.executor.AwaitTurn(ctx, rank, needs)
}

// PolicyFor returns the policy in force, with all that this worker knows of the tool's upstream.
func (m *Member) PolicyFor(ctx context.Context, inForce *policy.Policy, toolName string) (*policy.Policy, error) {
	if _, remote := inForce.UpstreamOf(toolName); !remote {
		return inForce, nil
	}
	if err := m.RefreshUpstreams(ctx); err != nil {
		return nil, err
	}
	return m.store.Policy(ctx)
}

func (m *Member) upstreamFaults(inForce *policy.Policy) map[string]string {
	faults := map[string]string{}
	for _, u := range inForce.Upstreams() {
		if fault := m.executor.Upstreams().State(u).Fault; fault != "" {
			faults[u.Name] = models.Storable(fault)
		}
	}
	return faults
}
