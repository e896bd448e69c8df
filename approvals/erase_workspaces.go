package approvals

import (
	"context"
	"errors"
	"fmt"

	"github.com/twokey/twokey/approvals/internal/chore"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const workspaceBatch = 500

// workspaceErasure asks whoever holds the workspaces to see whether an erased action was the last to need its own.
type workspaceErasure struct {
	ID    string
	Owner workspaceOwner `gorm:"embedded"`
}

type workspaceOwner struct {
	Agent string
	// RunID is empty for the agent's workspace.
	RunID string
}

// KeepErasingWorkspaces removes the private workspaces of erased actions until ctx ends.
func (w *Worker) KeepErasingWorkspaces(ctx context.Context) error {
	return w.repeat(ctx, "remove the workspaces of erased actions", chore.Sparingly(func(ctx context.Context) (bool, error) {
		return false, w.eraseWorkspaces(ctx, w.executor.PrivateFolders(), w.sharesStorage)
	}))
}

// sharesStorage reports whether the files that this worker removes are gone for every other.
func (w *Worker) sharesStorage(ctx context.Context) (bool, error) {
	if err := w.report(ctx); err != nil {
		return false, err
	}
	workers, err := w.liveWorkers(ctx)
	return !workers.divided(), err
}

// EraseWorkspaces removes each private workspace whose actions have all been erased, for a caller that holds the only copy.
func (s *Service) EraseWorkspaces(ctx context.Context, folders executor.PrivateFolders) error {
	return s.eraseWorkspaces(ctx, folders, func(context.Context) (bool, error) { return true, nil })
}

// eraseWorkspaces keeps a request that fails, or that other storage may still need, to be tried again.
func (s *Service) eraseWorkspaces(ctx context.Context, folders executor.PrivateFolders, onlyCopy func(context.Context) (bool, error)) error {
	var failure error
	for after := ""; ; {
		var requests []workspaceErasure
		if err := s.db.Read(ctx).Where("id > ?", after).Order("id").Limit(workspaceBatch).Find(&requests).Error; err != nil {
			return err
		}
		if len(requests) == 0 {
			return errors.Join(failure, folders.Purge())
		}
		after = requests[len(requests)-1].ID
		var done []string
		byWorkspace := map[workspaceOwner][]string{}
		for _, request := range requests {
			byWorkspace[request.Owner] = append(byWorkspace[request.Owner], request.ID)
		}
		for owner, ids := range byWorkspace {
			if err := s.discardWorkspace(ctx, folders, owner); err != nil {
				failure = fmt.Errorf("a workspace of the agent %s: %w", owner.Agent, err)
			} else {
				done = append(done, ids...)
			}
		}
		final, err := onlyCopy(ctx)
		if final && err == nil && len(done) > 0 {
			err = s.db.Write(ctx, func(tx *models.Tx) error { return tx.Delete(&workspaceErasure{}, "id IN ?", done).Error })
		}
		if err != nil {
			return err
		}
	}
}

// discardWorkspace leaves a workspace that some action still needs. Erasing that action will ask again.
func (s *Service) discardWorkspace(ctx context.Context, folders executor.PrivateFolders, owner workspaceOwner) error {
	workspace := policy.Workspace{Private: policy.PrivateFolder(owner.Agent, owner.RunID)}
	if !folders.Has(workspace.Private) {
		return nil
	}
	return s.db.Write(ctx, func(tx *models.Tx) error {
		// An action that is submitted from here on cannot claim the workspace until the old one has gone.
		tx.Lock(lists.Map(workspace.Keys(), targetID)...)
		users := inRun(tx.DB, owner.RunID)
		if owner.RunID == "" {
			users = tx.Where("agent = ? AND run_id = '' AND tool IN ?", owner.Agent, policy.WorkspaceTools())
		}
		user, err := models.Find[models.Action](users.Select("id").Where("erased_at = 0").Order("id DESC"))
		if user != nil || err != nil {
			return err
		}
		return folders.Discard(workspace.Private)
	})
}
