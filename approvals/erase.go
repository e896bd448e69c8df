package approvals

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// EraseAction erases one finished action's row, events and related rows. erased is false if that was done before.
func (s *Service) EraseAction(ctx context.Context, actor, id string) (action *models.Action, erased bool, err error) {
	action, err = s.change(ctx, id, actor, func(c *change) error {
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
		if strings.HasPrefix(a.RepeatKey, digest.ByJoin) {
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
	return action, erased, err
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
	return c.store.Audit.ErasePayloads(c.tx, a.ID)
}
