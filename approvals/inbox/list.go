package inbox

import (
	"context"
	"fmt"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// ListQuery selects a page of actions, newest first.
type ListQuery struct {
	// Statuses is empty for all.
	Statuses []api.Status
	// Run is a run's id, or for an agent its name. It is empty for all.
	Run    string
	Cursor string
	Limit  int
}

// List returns a page of the actions that the caller may see.
func (s *Service) List(ctx context.Context, caller auth.Caller, query ListQuery) (api.Page[*models.Action], error) {
	if query.Limit < 1 {
		return api.Page[*models.Action]{}, selection.ErrBadLimit
	}
	actions, err := selection.WithStatuses(selection.Visible(s.store.DB.Read(ctx), caller), query.Statuses)
	if err == nil && query.Run != "" {
		var run *models.Run
		if run, err = store.VisibleRun(s.store.DB.Read(ctx), caller, query.Run); err == nil {
			actions = store.InRun(actions, run.ID)
		}
	}
	if err == nil {
		actions, err = selection.OlderThan(actions, query.Cursor)
	}
	if err == nil {
		const size = "COALESCE(length(arguments), 0) + COALESCE(length(original_arguments), 0) + COALESCE(length(output), 0)"
		query.Limit, err = selection.Fitting(actions, size, query.Limit)
	}
	if err != nil {
		return api.Page[*models.Action]{}, err
	}
	var rows []*models.Action
	err = actions.Omit("stored_call").Limit(query.Limit + 1).Find(&rows).Error
	return selection.PageOf(lists.Map(rows, masking.Action), query.Limit, idOf), err
}

// AddEarlierOutcomes tells an agent what became of the actions that its likely duplicates may repeat.
// That is read for each reply, since it can change, and can be erased.
func (s *Service) AddEarlierOutcomes(ctx context.Context, caller auth.Caller, actions []api.Action) error {
	var ids []string
	for _, a := range actions {
		if a.DuplicateOf != "" && caller.Agent != nil {
			ids = append(ids, a.DuplicateOf)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	var earlier []*models.Action
	err := selection.Brief(selection.Visible(s.store.DB.Read(ctx), caller)).Where("id IN ?", ids).Find(&earlier).Error
	for _, first := range earlier {
		outcome := fmt.Sprintf(" The earlier action, %s, is %s. %s", first.ID, first.Status, describe.Explanation(first))
		if first.Reference != "" {
			outcome += " The tool's reference for it is " + words.Sentence(first.Reference)
		}
		for i, a := range actions {
			if a.DuplicateOf == first.ID && a.Status != api.StatusSucceeded {
				actions[i].Message += outcome
			}
		}
	}
	return err
}
