package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

const eraseBatch = 100

// Erase removes what users wrote and tools answered from a finished action, for an admin. It reports false for
// an action that was already erased, and still removes what that left in denied retries and in its workspace.
func (s *Service) Erase(ctx context.Context, caller auth.Caller, id string) (erased bool, err error) {
	if err := caller.Require(models.RoleAdmin); err != nil {
		return false, err
	}
	return s.erase(ctx, caller.Actor(), id)
}

// EraseBefore erases every action that finished before a time, for an admin, and counts them.
func (s *Service) EraseBefore(ctx context.Context, caller auth.Caller, before time.Time) (count int, err error) {
	if err := caller.Require(models.RoleAdmin); err != nil {
		return 0, err
	}
	for more := true; more && err == nil; {
		var erased int
		erased, more, err = s.eraseOldest(ctx, caller.Actor(), models.InstantOf(before))
		count += erased
	}
	return count, err
}

// KeepRetention erases what finished longer ago than retention, until ctx ends.
// It takes one batch a tick, so that a backlog does not crowd out other writers.
func (s *Service) KeepRetention(ctx context.Context, retention, every time.Duration, log *slog.Logger) error {
	return periodic.Repeat(ctx, log, every, "erase what is past its retention", periodic.Sparingly(func(ctx context.Context) (more bool, err error) {
		now, err := s.store.DB.Now(ctx)
		if err == nil {
			_, more, err = s.eraseOldest(ctx, audit.System, now.Add(-retention))
		}
		return more, err
	}))
}

func (s *Service) eraseOldest(ctx context.Context, actor string, before models.Instant) (count int, more bool, err error) {
	var ids []string
	err = s.store.DB.Read(ctx).Model(&models.Action{}).
		Where("finished_at > 0 AND erased_at = 0 AND finished_at < ? AND (status <> ? OR NOT attention)", before, api.StatusUnknown).
		Where("code <> ? OR due_at = 0", api.CodeRefundPending).
		Order("finished_at").Limit(eraseBatch).Pluck("id", &ids).Error
	for _, id := range ids {
		erased, failure := s.erase(ctx, actor, id)
		if err = errors.Join(err, failure); ctx.Err() != nil {
			break
		}
		if erased {
			count++
		}
	}
	// These are the runs that never had an action.
	var runs []string
	err = errors.Join(err, s.store.DB.Read(ctx).Model(&models.Run{}).Where("created_at < ? AND "+allErased, before).Limit(eraseBatch).Pluck("id", &runs).Error)
	for _, id := range runs {
		err = errors.Join(err, s.eraseRun(ctx, actor, id))
	}
	return count, max(len(ids), len(runs)) == eraseBatch, errors.Join(err, s.store.Audit.EraseExportPayloads(ctx, before))
}

func (s *Service) erase(ctx context.Context, actor, id string) (erased bool, err error) {
	action, err := s.store.Get(ctx, auth.Operator(), id)
	if err != nil {
		return false, err
	}
	var committed func()
	err = s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		// A retry that is being denied with a rejection's comment has either been so by now, or will find the comment gone.
		if action.RunID != "" {
			if _, err := store.LockRun(tx, action.RunID); err != nil {
				return err
			}
		}
		var result store.Result
		if result, committed, err = s.actions.EraseIn(tx, actor, id); err != nil {
			return err
		}
		action, erased = result.Before, result.Before.ErasedAt == 0
		return s.eraseRelated(tx, action)
	})
	if err != nil {
		return false, err
	}
	committed()
	if action.RunID == "" {
		return erased, nil
	}
	if action.Status == api.StatusRejected {
		err = s.eraseQuotes(ctx, actor, action.RunID)
	}
	return erased, errors.Join(err, s.eraseRun(ctx, actor, action.RunID))
}

// eraseRelated clears the other tables of an action, which it is given as it was before.
func (s *Service) eraseRelated(tx *models.Tx, a *models.Action) error {
	var q models.Batch
	if a.RunID != "" || slices.Contains(calls.WorkspaceTools(), a.Tool) {
		q.Exec("INSERT INTO workspace_erasures (id, agent, identity, run_id) VALUES (?, ?, ?, ?)", rand.Text(), a.Agent, a.Identity, a.RunID)
	}
	if a.ErasedAt != 0 {
		return tx.Send(&q)
	}
	q.Exec("DELETE FROM revisions WHERE action_id = ?", a.ID)
	q.Exec("DELETE FROM large_values WHERE action_id = ?", a.ID)
	q.Exec("UPDATE votes SET comment = '' WHERE action_id = ?", a.ID)
	// Its segment holds its words too. Reports read the actions themselves while a segment is stale.
	const holding = "first_id <= ? AND end_id > ?"
	q.Lock(models.SegmentsLock)
	q.Exec("UPDATE segments SET stale = TRUE WHERE NOT stale AND "+holding, a.ID, a.ID)
	for _, derived := range []string{"segment_columns", "segment_names", "segment_sieves"} {
		q.Exec("DELETE FROM "+derived+" WHERE segment IN (SELECT first_id FROM segments WHERE "+holding+")", a.ID, a.ID)
	}
	// The agent wrote this address. It stays only for someone who is on record anyway, as the owner or a voter.
	if a.OnBehalfOf != a.Owner {
		q.Exec(`DELETE FROM viewers WHERE action_id = ? AND audience = ? AND NOT EXISTS (
			SELECT 1 FROM votes JOIN people ON people.id = person_id WHERE votes.action_id = viewers.action_id AND email = ?)`,
			a.ID, selection.PersonAudience(a.OnBehalfOf), a.OnBehalfOf)
	}
	return cmp.Or(tx.Send(&q), s.store.Audit.ErasePayloads(tx, a.ID))
}

// eraseQuotes erases each denied retry in a run that quotes a comment which no rejection holds any longer.
// Such a retry repeats the rejected call's arguments too, so all of it goes.
func (s *Service) eraseQuotes(ctx context.Context, actor, runID string) error {
	var rows []*models.Action
	err := store.InRun(s.store.DB.Read(ctx), runID).Select("id", "status", "decided_by", "detail").
		Where("erased_at = 0 AND (status = ? OR (code = ? AND detail LIKE '%: %'))", api.StatusRejected, api.CodeAlreadyRejected).
		Find(&rows).Error
	if err != nil {
		return err
	}
	var quotes []string
	for _, row := range rows {
		if row.Status == api.StatusRejected {
			quotes = append(quotes, words.QuoteRejection(row))
		}
	}
	for _, row := range rows {
		if row.Status == api.StatusRejected || slices.Contains(quotes, row.Detail) {
			continue
		}
		// The retry's own mask may have hidden more of the comment than the rejection's did.
		retry, err := s.store.Get(ctx, auth.Operator(), row.ID)
		if err != nil {
			return err
		}
		if m := masking.Of(retry); slices.Contains(lists.Map(quotes, m.Text), m.Text(retry.Detail)) {
			continue
		}
		if _, err := s.erase(ctx, actor, row.ID); err != nil {
			return err
		}
	}
	return nil
}

// allErased is the condition that a run has no action left that needs its name and task.
const allErased = "erased_at = 0 AND NOT EXISTS (SELECT 1 FROM actions WHERE run_id = runs.id AND run_id <> '' AND actions.erased_at = 0)"

// eraseRun removes a run's texts once all its actions are erased. A run that
// loses its task is stopped, since the input screen can no longer hold it back.
func (s *Service) eraseRun(ctx context.Context, actor, id string) error {
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		if _, err := store.LockRun(tx, id); err != nil {
			return err
		}
		run, err := models.Find[models.Run](tx.Where("id = ? AND "+allErased, id))
		if run == nil {
			return err
		}
		if run.ErasedAt, err = tx.Now(); err != nil {
			return err
		}
		if run.Task != "" && run.StoppedAt == 0 {
			run.StoppedAt, run.StoppedBy = run.ErasedAt, auth.ActorName(actor)
		}
		run.Name, run.Task, run.StopReason = run.ID, "", ""
		return s.store.SaveRun(tx, run, audit.Entry{Type: audit.RunErased, Actor: actor})
	})
}

const workspaceBatch = 500

// workspaceErasure asks whoever holds the workspaces to see whether an erased action was the last to need its own.
type workspaceErasure struct {
	ID    string
	Owner workspaceOwner `gorm:"embedded"`
}

type workspaceOwner struct {
	Agent, Identity string
	// RunID is empty for the workspace of the actions that name no run.
	RunID string
}

// KeepErasingWorkspaces removes the private workspaces of erased actions until ctx ends.
func (s *Service) KeepErasingWorkspaces(
	ctx context.Context, member *fleet.Member, folders executor.PrivateFolders, every time.Duration, log *slog.Logger,
) error {
	return periodic.Repeat(ctx, log, every, "remove the workspaces of erased actions", periodic.Sparingly(func(ctx context.Context) (bool, error) {
		return false, s.eraseWorkspaces(ctx, folders, member.SharesStorage)
	}))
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
		if err := s.store.DB.Read(ctx).Where("id > ?", after).Order("id").Limit(workspaceBatch).Find(&requests).Error; err != nil {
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
			err = s.store.DB.Write(ctx, func(tx *models.Tx) error { return tx.Delete(&workspaceErasure{}, "id IN ?", done).Error })
		}
		if err != nil {
			return err
		}
	}
}

// discardWorkspace leaves a workspace that some action still needs. Erasing that action will ask again.
func (s *Service) discardWorkspace(ctx context.Context, folders executor.PrivateFolders, owner workspaceOwner) error {
	workspace := calls.Workspace{Private: calls.PrivateFolder(owner.Agent, owner.Identity, owner.RunID)}
	if !folders.Has(workspace.Private) {
		return nil
	}
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		// An action that is submitted from here on cannot claim the workspace until the old one has gone.
		tx.Lock(lists.Map(workspace.Keys(), digest.TargetID)...)
		users := store.InRun(tx.DB, owner.RunID)
		if owner.RunID == "" {
			users = tx.Where("agent = ? AND identity = ? AND run_id = '' AND tool IN ?", owner.Agent, owner.Identity, calls.WorkspaceTools())
		}
		user, err := models.Find[models.Action](users.Select("id").Where("erased_at = 0").Order("id DESC"))
		if user != nil || err != nil {
			return err
		}
		return folders.Discard(workspace.Private)
	})
}
