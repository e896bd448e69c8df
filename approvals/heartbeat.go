package approvals

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	heartbeatInterval = 3 * time.Second
	// heartbeatLife is how long a silent worker still counts as running.
	heartbeatLife = 5 * heartbeatInterval
)

// heartbeat is a worker's memory of its last report.
type heartbeat struct {
	sync.Mutex
	id, policyVersion string
	at                time.Time
	logged            []Gap
}

// keepReporting publishes the worker's state until ctx ends, and then withdraws it.
func (w *Worker) keepReporting(ctx context.Context) error {
	err := w.repeat(ctx, "report this worker's state", w.report)

	w.heartbeat.Lock()
	defer w.heartbeat.Unlock()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeatInterval)
	defer cancel()
	// If this fails, the row lapses by itself.
	_ = w.db.Write(parting, func(tx *models.Tx) error { return tx.Delete(&models.Worker{}, "id = ?", w.heartbeat.id).Error })
	return err
}

// report publishes the worker's state if that is due or the policy is new, and logs each new gap.
func (w *Worker) report(ctx context.Context) error {
	last := &w.heartbeat
	last.Lock()
	defer last.Unlock()
	inForce, err := w.TrustedPolicy(ctx)
	if err != nil || inForce.Version == last.policyVersion && time.Since(last.at) < heartbeatInterval {
		return err
	}
	if last.id == "" {
		last.id = rand.Text()
	}
	state := w.state(last.id, inForce)
	var workers fleet
	err = w.db.Write(ctx, func(tx *models.Tx) (err error) {
		// One at a time, or two workers back from an outage could each wait to prune the other's row.
		tx.Lock("workers")
		if state.SeenAt, err = tx.Now(); err != nil {
			return err
		}
		if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&state).Error; err != nil {
			return err
		}
		if err := tx.Delete(&models.Worker{}, "seen_at <= ?", state.SeenAt.Add(-heartbeatLife)).Error; err != nil {
			return err
		}
		workers, err = fleetAt(tx.DB, state.SeenAt)
		return err
	})
	if err != nil {
		return err
	}
	gaps := workers.gaps(inForce)
	for _, gap := range gaps {
		if !slices.Contains(last.logged, gap) {
			w.log.Warn(gap.Problem, "remedy", gap.Remedy)
		}
	}
	last.policyVersion, last.at, last.logged = inForce.Version, time.Now(), gaps
	return nil
}

func (w *Worker) state(id string, inForce *policy.Policy) models.Worker {
	host, err := os.Hostname()
	if err != nil {
		host = "an unnamed host"
	}
	state := models.Worker{ID: id, Host: models.Storable(host), UpstreamFaults: w.upstreamFaults(inForce)}
	state.MissingSecrets = w.executor.MissingSecrets(inForce.Secrets)
	if inForce.RunsCommands() {
		if fault := w.executor.SandboxFault(); fault != nil {
			state.SandboxFault, state.SandboxRemedy = models.Storable(fault.Cause), fault.Remedy
		}
	}
	if inForce.UsesWorkspaces() {
		marker, err := w.executor.WorkspaceMarker()
		if state.WorkspaceMarker = models.Storable(marker); err != nil {
			state.WorkspaceFault = models.Storable(err.Error())
		}
	}
	return state
}

// sharedReader is the executor as a policy.Reader, but refuses to look at what may be the wrong copy of a workspace.
type sharedReader struct {
	*executor.Executor
	worker *Worker
}

func (r sharedReader) Inspect(ctx context.Context, call policy.Call) (policy.Document, error) {
	if call.File == nil && call.Command == nil {
		return r.Executor.Inspect(ctx, call)
	}
	// Every worker reports before it looks, so of two that differ, the later one always knows.
	reportErr := r.worker.report(ctx)
	workers, err := r.worker.liveWorkers(ctx)
	switch {
	case err != nil || reportErr != nil:
		return policy.Document{}, errors.New("the workers' storage could not be checked")
	case workers.divided():
		return policy.Document{}, &policy.Refusal{
			Code:   api.CodeToolNotAllowed,
			Reason: "File and command tools are off, because Twokey's workers do not share their storage. Only an admin can mend this.",
		}
	}
	return r.Executor.Inspect(ctx, call)
}
