package reports

import (
	"context"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/models"
)

const (
	// exportBatch bounds an export's memory, since an action's arguments can take a megabyte.
	exportBatch = 200
	// maxLoggedFilter is how many characters of each part of its filter the audit log keeps.
	maxLoggedFilter = 2048
)

// Export yields what History would list, and stops at the first error. The audit log has it before the first record leaves.
// No record comes from a segment. Each batch is read in a short transaction of its own, so a slow reader holds nothing in the database.
func (s *Service) Export(ctx context.Context, caller auth.Caller, filter HistoryFilter, format export.Format) iter.Seq2[export.Record, error] {
	return func(yield func(export.Record, error) bool) {
		c, err := s.beginExport(ctx, caller, filter, format)
		for endID := endOfIDs; err == nil; {
			var batch []export.Record
			if batch, err = s.exportBefore(ctx, c, endID); err != nil {
				break
			}
			for _, record := range batch {
				if !yield(record, nil) {
					return
				}
				endID = record.ID
			}
			if len(batch) < exportBatch {
				return
			}
		}
		yield(export.Record{}, err)
	}
}

// beginExport checks the filter, and writes the event.
func (s *Service) beginExport(ctx context.Context, caller auth.Caller, filter HistoryFilter, format export.Format) (c criteria, err error) {
	err = s.db.Survey(ctx, func(view *gorm.DB) error {
		found, err := newSearch(view, caller, filter)
		c = found.criteria
		return err
	})
	if err != nil {
		return c, err
	}
	return c, s.db.Write(ctx, func(tx *models.Tx) error { return s.audit.Append(tx, exportEvent(caller, filter, format)) })
}

// exportEvent keeps what was typed freely, which may be a customer's name or number, out of the details.
func exportEvent(caller auth.Caller, filter HistoryFilter, format export.Format) audit.Entry {
	details, typed := audit.Details{Format: string(format), Filter: map[string]string{}, Via: caller.Via}, map[string]string{}
	for name, values := range filter.Query() {
		value := models.Storable(lists.Clip(values[0], maxLoggedFilter))
		if name == "q" || name == "target" {
			typed[name], value = value, "(in the payload)"
		}
		details.Filter[name] = value
	}
	entry := audit.Entry{Type: audit.HistoryExported, Actor: caller.Actor(), Details: details}
	if len(typed) > 0 {
		entry.Payload = &audit.Payload{Filter: typed}
	}
	return entry
}

func (s *Service) exportBefore(ctx context.Context, c criteria, endID string) (batch []export.Record, err error) {
	err = s.db.Snapshot(ctx, func(view *gorm.DB) error {
		var actions []*models.Action
		err := c.actionsBefore(view, endID).Omit("stored_call", "output", "search_text").Order("id DESC").Limit(exportBatch).Find(&actions).Error
		if err != nil || len(actions) == 0 {
			return err
		}
		rows, err := s.withVotes(view, actions)
		if err != nil {
			return err
		}
		var targets []models.ActionTarget
		ids := lists.Map(rows, func(r HistoryRow) string { return r.ID })
		err = view.Where("action_id IN ? AND label <> ''", ids).Order("label").Find(&targets).Error
		labels := map[string][]string{}
		for _, target := range targets {
			labels[target.ActionID] = append(labels[target.ActionID], target.Label)
		}
		batch = lists.Map(rows, func(row HistoryRow) export.Record { return exportRecord(row, labels[row.ID]) })
		return err
	})
	return batch, err
}

func exportRecord(row HistoryRow, targets []string) export.Record {
	a := masking.Action(row.Action)
	document := func(stored jsontext.Value) jsontext.Value {
		if a.ErasedAt != 0 || !stored.IsValid() {
			return nil
		}
		return stored
	}
	address := func(v HistoryVote) string { return v.Voter.Email }
	decision, decisionAt := DecisionOf(a)
	return export.Record{
		ID: a.ID, CreatedAt: a.CreatedAt.Time(), Status: a.Status, Code: a.Code,
		Tool: a.Tool, Summary: a.Summary, Amount: a.Amount(), Reference: a.Reference,
		Agent: a.Agent, OnBehalfOf: a.OnBehalfOf, Run: a.Run, Targets: targets,
		ApprovedBy: lists.Map(row.Counted(api.Approve), address), RejectedBy: lists.Map(row.Counted(api.Reject), address),
		EditedBy:  a.Editors,
		DecidedAt: a.DecidedAt.TimeOrNil(), FinishedAt: a.FinishedAt.TimeOrNil(), Detail: a.Detail,
		Rules: a.Terms.Rules, PolicyVersion: a.PolicyVersion, Revision: a.Revision,
		ActionDigest: a.ActionDigest, ReviewDigest: a.ReviewDigest,
		Arguments: document(a.Arguments), OriginalArguments: document(a.OriginalArguments),
		Reason: a.Reason, Erased: a.ErasedAt != 0,
		Decision: string(decision), DecisionAt: decisionAt.TimeOrNil(),
		UncountedVotes: lists.Map(row.Uncounted(), func(v HistoryVote) export.UncountedVote {
			return export.UncountedVote{Voter: v.Voter.Email, Vote: v.Vote, Why: v.Uncounted}
		}),
	}
}

// Decision says what settled whether an action may run. It is empty while that is open.
type Decision string

// The decisions. Only the first two are made by reviewers.
const (
	Approved  Decision = "approved"
	Rejected  Decision = "rejected"
	Allowed   Decision = "allowed"
	Granted   Decision = "granted"
	Denied    Decision = "denied"
	Cancelled Decision = "cancelled"
	Expired   Decision = "expired"
	// Ended is for an action that failed, or was found in a restored database, before any other decision.
	Ended Decision = "ended"
)

// decisionAtSQL is the time that DecisionOf returns.
const decisionAtSQL = `(CASE
	WHEN decided_at > 0 THEN decided_at
	WHEN status IN ('submitted', 'pending') THEN 0
	WHEN status IN ('denied', 'cancelled', 'expired') THEN finished_at
	WHEN approved_at > parked_at THEN approved_at
	ELSE finished_at END)`

// DecisionOf returns an action's decision and its time. What reviewers decided stands, however the action ended later.
func DecisionOf(a *models.Action) (Decision, models.Instant) {
	switch {
	case a.DecidedAt != 0 && a.Status == api.StatusRejected:
		return Rejected, a.DecidedAt
	case a.DecidedAt != 0:
		return Approved, a.DecidedAt
	case a.Status == api.StatusSubmitted, a.Status == api.StatusPending:
		return "", 0
	case a.Status == api.StatusDenied:
		return Denied, a.FinishedAt
	case a.Status == api.StatusCancelled:
		return Cancelled, a.FinishedAt
	case a.Status == api.StatusExpired:
		return Expired, a.FinishedAt
	case a.ApprovedAt <= a.ParkedAt:
		return Ended, a.FinishedAt
	case a.GrantID != "":
		return Granted, a.ApprovedAt
	}
	return Allowed, a.ApprovedAt
}

// reviewState says how far an action's review has come.
type reviewState int

const (
	notReviewed reviewState = iota
	reviewDecided
	reviewExpired
	// reviewUndecided is for one that is still pending, or was cancelled or denied while it was.
	reviewUndecided
)

// reviewStateSQL gives the values above.
const reviewStateSQL = `(CASE WHEN parked_at = 0 THEN 0 WHEN decided_at > 0 THEN 1 WHEN code = 'review_expired' THEN 2 ELSE 3 END)`
