package approvals

import (
	"context"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

// Recheck is how often a watcher looks for itself, in case a wake-up was lost.
const Recheck = 2 * time.Second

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

// Watch signals after any action changes. Signals can be lost, so also look every Recheck.
func (s *Service) Watch() (changed <-chan struct{}, stop func()) { return s.queue.Watch("") }

// Wait returns the action once reached accepts its status, or as it stands when patience ends.
func (s *Service) Wait(
	ctx context.Context, caller auth.Caller, id string, reached func(api.Status) bool, patience <-chan struct{},
) (*models.Action, error) {
	changed, stop := s.queue.Watch(id)
	defer stop()
	for last := false; ; {
		action, err := s.Get(ctx, caller, id)
		if err != nil || last || reached(action.Status) {
			return action, err
		}
		select {
		case <-changed:
		case <-time.After(Recheck):
		case <-patience:
			last = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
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
	if err != nil {
		return api.Page[*models.Action]{}, err
	}
	var rows []*models.Action
	err = actions.Limit(query.Limit + 1).Find(&rows).Error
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
	query := audit.Query{ActionID: models.Storable(actionID), Limit: limit + 1, Payloads: true}
	if cursor != "" {
		if query.AfterID, err = strconv.ParseInt(cursor, 10, 64); err != nil {
			return page, selection.ErrBadCursor
		}
	}
	events, err := s.audit.Events(ctx, query)
	return selection.PageOf(events, limit, func(e api.Event) string { return strconv.FormatInt(e.ID, 10) }), err
}

// Tools returns what the calling agent may propose, in one of its runs if it names one that is open.
func (s *Service) Tools(ctx context.Context, caller auth.Caller, runName string) ([]api.Tool, error) {
	if caller.Agent == nil {
		return nil, api.Problemf(api.ProblemForbidden, "Only an agent has tools.")
	}
	inForce, err := s.listedPolicy(ctx)
	if err != nil {
		return nil, err
	}
	var narrowing api.Narrowing
	run, err := runNamed(s.db.Read(ctx), caller.Agent.Name, models.Storable(runName))
	if err != nil {
		return nil, err
	}
	if run != nil {
		narrowing = run.Narrowing
	}
	return s.usable(ctx, inForce, inForce.Tools(caller.Agent.Profile, narrowing))
}

// Screen holds a text against the input screen, for a harness that is about to prompt its model. It stores nothing.
func (s *Service) Screen(ctx context.Context, caller auth.Caller, text string) (api.Screening, error) {
	if caller.Agent == nil {
		return api.Screening{}, api.Problemf(api.ProblemForbidden, "Only an agent can have a text screened.")
	}
	inForce, err := s.Policy(ctx)
	if err != nil {
		return api.Screening{}, err
	}
	return inForce.Screen("text", text), nil
}
