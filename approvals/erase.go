package approvals

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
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

// applyRetention takes one batch a tick, so that a backlog does not crowd out other writers.
func (w *Worker) applyRetention(ctx context.Context) (more bool, err error) {
	now, err := w.db.Now(ctx)
	if err == nil {
		_, more, err = w.eraseOldest(ctx, audit.System, now.Add(-w.timing.Retention))
	}
	return more, err
}

func (s *Service) eraseOldest(ctx context.Context, actor string, before models.Instant) (count int, more bool, err error) {
	var ids []string
	err = s.db.Read(ctx).Model(&models.Action{}).
		Where("finished_at > 0 AND erased_at = 0 AND finished_at < ? AND status <> ?", before, api.StatusUnknown).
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
	err = errors.Join(err, s.db.Read(ctx).Model(&models.Run{}).Where("created_at < ? AND "+allErased, before).Limit(eraseBatch).Pluck("id", &runs).Error)
	for _, id := range runs {
		err = errors.Join(err, s.eraseRun(ctx, actor, id))
	}
	return count, max(len(ids), len(runs)) == eraseBatch, errors.Join(err, s.audit.EraseExportPayloads(ctx, before))
}

func (s *Service) erase(ctx context.Context, actor, id string) (erased bool, err error) {
	action, err := s.change(ctx, id, actor, func(c *change) error {
		a := c.action
		// Whoever resolves an unknown outcome needs to see what was sent.
		if !a.Status.Done() || a.Status == api.StatusUnknown {
			return api.Problemf(api.ProblemInvalidRequest, "Only a finished action with a known outcome can be erased, and this one is %s.", a.Status)
		}
		// Without its stored call, no one would learn that it had failed.
		if a.Code == api.CodeRefundPending && a.DueAt != 0 {
			return api.Problemf(api.ProblemInvalidRequest, "This refund is still pending at Stripe, and can be erased once it has ended.")
		}
		if a.RunID != "" || slices.Contains(policy.WorkspaceTools(), a.Tool) {
			c.tx.Queue("INSERT INTO workspace_erasures (id, agent, run_id) VALUES (?, ?, ?)", rand.Text(), a.Agent, a.RunID)
		}
		erased = a.ErasedAt == 0
		if !erased {
			return nil
		}
		if a.Status == api.StatusRejected {
			c.tx.Lock(commentLock(a.ID))
		}
		if err := c.eraseRelated(); err != nil {
			return err
		}
		a.ErasedAt, a.Arguments, a.OriginalArguments, a.InterimArguments = c.now, []byte("{}"), nil, nil
		a.Reason, a.Run, a.OnBehalfOf, a.Summary, a.Detail = "", "", "", "", ""
		a.Output, a.OutputTruncated, a.StoredCall, a.Reference, a.LateAnswer = nil, false, nil, "", ""
		if strings.HasPrefix(a.RepeatKey, byJoin) {
			a.RepeatKey = "" // There is no result left to collect.
		}
		if a.Source != "" {
			a.Source = a.Tool // The run has still read untrusted content.
		}
		for i := range a.Terms.Reasons {
			a.Terms.Reasons[i].Message = ""
		}
		return c.record(audit.Erased, audit.Details{}, nil)
	})
	if err != nil || action.RunID == "" {
		return erased && err == nil, err
	}
	if action.Status == api.StatusRejected {
		err = s.eraseQuotes(ctx, actor, action.RunID)
	}
	return erased, errors.Join(err, s.eraseRun(ctx, actor, action.RunID))
}

// eraseQuotes erases each denied retry in a run that quotes a comment which no rejection holds any longer.
// Such a retry repeats the rejected call's arguments too, so all of it goes.
func (s *Service) eraseQuotes(ctx context.Context, actor, runID string) error {
	var rows []*models.Action
	err := inRun(s.db.Read(ctx), runID).Select("id", "status", "decided_by", "detail").
		Where("erased_at = 0 AND (status = ? OR (code = ? AND detail LIKE '%: %'))", api.StatusRejected, api.CodeAlreadyRejected).
		Find(&rows).Error
	if err != nil {
		return err
	}
	var quotes []string
	for _, row := range rows {
		if row.Status == api.StatusRejected {
			quotes = append(quotes, quoteRejection(row))
		}
	}
	for _, row := range rows {
		if row.Status == api.StatusRejected || slices.Contains(quotes, row.Detail) {
			continue
		}
		// The retry's own mask may have hidden more of the comment than the rejection's did.
		retry, err := models.Select[models.Action](s.db.Read(ctx), "WHERE id = ?", row.ID).One()
		if err != nil {
			return err
		}
		if m := maskOf(&retry); slices.Contains(lists.Map(quotes, m.Text), m.Text(retry.Detail)) {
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
	return s.db.Write(ctx, func(tx *models.Tx) error {
		if _, err := tx.LockRun(id); err != nil {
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
		return s.saveRun(tx, run, audit.Entry{Type: audit.RunErased, Actor: actor})
	})
}

// eraseRelated clears the other tables.
func (c *change) eraseRelated() error {
	a := c.action
	for _, statement := range []string{
		"DELETE FROM revisions WHERE action_id = ?",
		"DELETE FROM action_targets WHERE action_id = ?",
		"UPDATE votes SET comment = '' WHERE action_id = ?",
	} {
		if err := c.tx.Exec(statement, a.ID).Error; err != nil {
			return err
		}
	}
	// Its segment holds its words too. Reports read the actions themselves while a segment is stale.
	const holding = "first_id <= ? AND end_id > ?"
	c.tx.Lock(models.SegmentsLock)
	c.tx.Queue("UPDATE segments SET stale = TRUE WHERE NOT stale AND "+holding, a.ID, a.ID)
	for _, derived := range []string{"segment_columns", "segment_names", "segment_sieves"} {
		c.tx.Queue("DELETE FROM "+derived+" WHERE segment IN (SELECT first_id FROM segments WHERE "+holding+")", a.ID, a.ID)
	}
	// The agent wrote this address. It stays only for someone who is on record anyway, as the owner or a voter.
	if a.OnBehalfOf != a.Owner {
		err := c.tx.Exec(`DELETE FROM viewers WHERE action_id = ? AND audience = ? AND NOT EXISTS (
			SELECT 1 FROM votes JOIN people ON people.id = person_id WHERE votes.action_id = viewers.action_id AND email = ?)`,
			a.ID, selection.PersonAudience(a.OnBehalfOf), a.OnBehalfOf).Error
		if err != nil {
			return err
		}
	}
	return c.audit.ErasePayloads(c.tx, a.ID)
}
