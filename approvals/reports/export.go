package reports

import (
	"context"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/models"
)

// exportBatch bounds an export's memory, since an action's arguments can take a megabyte.
const exportBatch = 200

// Export yields what History would list, newest first, and stops at the first error. Each batch is
// read in a short transaction of its own, so a slow reader holds nothing in the database.
func (s *Service) Export(ctx context.Context, caller auth.Caller, filter HistoryFilter) iter.Seq2[export.Record, error] {
	return func(yield func(export.Record, error) bool) {
		for cursor := ""; ; {
			var batch []export.Record
			err := s.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
				batch, err = s.exportAfter(view, caller, filter, cursor)
				return err
			})
			if err != nil {
				yield(export.Record{}, err)
				return
			}
			for _, record := range batch {
				if !yield(record, nil) {
					return
				}
				cursor = record.ID
			}
			if len(batch) < exportBatch {
				return
			}
		}
	}
}

func (s *Service) exportAfter(view *gorm.DB, caller auth.Caller, filter HistoryFilter, cursor string) ([]export.Record, error) {
	firstID, endID, err := filter.ids(cursor)
	if err != nil {
		return nil, err
	}
	selected, err := filter.narrow(selection.Visible(view, caller).Where("id >= ? AND id < ?", firstID, endID).Order("id DESC"))
	if err != nil {
		return nil, err
	}
	for _, related := range filter.related() {
		selected = selected.Where(related.ForEach())
	}
	var actions []*models.Action
	if err := selected.Omit("stored_call", "output", "search_text").Limit(exportBatch).Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	rows, err := s.withVoters(view, actions)
	if err != nil {
		return nil, err
	}
	var targets []models.ActionTarget
	err = view.Where("action_id IN ? AND label <> ''", lists.Map(rows, func(r HistoryRow) string { return r.ID })).Order("label").Find(&targets).Error
	labels := map[string][]string{}
	for _, target := range targets {
		labels[target.ActionID] = append(labels[target.ActionID], target.Label)
	}
	return lists.Map(rows, func(row HistoryRow) export.Record { return exportRecord(row, labels[row.ID]) }), err
}

func exportRecord(row HistoryRow, targets []string) export.Record {
	a := approvals.Masked(row.Action)
	document := func(stored jsontext.Value) jsontext.Value {
		if a.ErasedAt != 0 || !stored.IsValid() {
			return nil
		}
		return stored
	}
	return export.Record{
		ID: a.ID, CreatedAt: a.CreatedAt.Time(), Status: a.Status, Code: a.Code,
		Tool: a.Tool, Summary: a.Summary, Amount: a.Amount(), Reference: a.Reference,
		Agent: a.Agent, OnBehalfOf: a.OnBehalfOf, Run: a.Run, Targets: targets,
		ApprovedBy: row.ApprovedBy, RejectedBy: row.RejectedBy, EditedBy: a.Editors,
		DecidedAt: a.DecidedAt.TimeOrNil(), FinishedAt: a.FinishedAt.TimeOrNil(), Detail: a.Detail,
		Rules: a.Terms.Rules, PolicyVersion: a.PolicyVersion, Revision: a.Revision,
		ActionDigest: a.ActionDigest, ReviewDigest: a.ReviewDigest,
		Arguments: document(a.Arguments), OriginalArguments: document(a.OriginalArguments),
		Reason: a.Reason, Erased: a.ErasedAt != 0,
	}
}
