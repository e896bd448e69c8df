package approvals

import (
	"context"
	"strconv"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

var errBadLimit = api.Problemf(api.ProblemInvalidParameter, "limit must be at least 1.")

// Get returns an action that the caller may see.
func (s *Service) Get(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return get(s.db.Read(ctx), caller, id)
}

func get(db *gorm.DB, caller auth.Caller, id string) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, errNotFound
	}
	action, err := models.Select[models.Action](db, "WHERE id = ?", id).First()
	if err == nil {
		err = askVisible(db, caller, id)(action)
	}
	if err != nil {
		return nil, err
	}
	return action, nil
}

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
		return api.Page[*models.Action]{}, errBadLimit
	}
	actions, err := selection.WithStatuses(selection.Visible(s.db.Read(ctx), caller), "status", query.Statuses)
	if err == nil && query.Run != "" {
		var run *models.Run
		if run, err = visibleRun(s.db.Read(ctx), caller, query.Run); err == nil {
			actions = inRun(actions, run.ID)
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
	return selection.PageOf(lists.Map(rows, Masked), query.Limit, func(a *models.Action) string { return a.ID }), err
}

// Events returns a page of the audit log, oldest first, for an auditor.
func (s *Service) Events(ctx context.Context, caller auth.Caller, actionID, cursor string, limit int) (page api.Page[api.Event], err error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return page, err
	}
	if limit < 1 {
		return page, errBadLimit
	}
	query := audit.Query{ActionID: models.Storable(actionID), Payloads: true}
	if cursor != "" {
		if query.AfterID, err = strconv.ParseInt(cursor, 10, 64); err != nil {
			return page, selection.ErrBadCursor
		}
	}
	later := s.db.Read(ctx).Model(&models.Event{}).Where("id > ?", query.AfterID).Where(&models.Event{ActionID: query.ActionID}).Order("id")
	if limit, err = selection.Fitting(later, "COALESCE((SELECT length(body) FROM payloads WHERE event_id = events.id), 0)", limit); err != nil {
		return page, err
	}
	query.Limit = limit + 1
	events, err := s.audit.Events(ctx, query)
	return selection.PageOf(events, limit, func(e api.Event) string { return strconv.FormatInt(e.ID, 10) }), err
}
