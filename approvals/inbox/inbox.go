// Package inbox reads people's queues, review cards and lists of actions. It changes nothing.
package inbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Service shows the actions that a caller may see.
type Service struct {
	store *store.Store
}

// New returns the service of a deployment.
func New(stored *store.Store) *Service {
	return &Service{store: stored}
}

// InboxPageSize is how many rows one page of the inbox holds.
const InboxPageSize = 50

// Tab is one of a person's queues.
type Tab string

// The queues. The first two split the third, and the last holds unknown outcomes and approved actions that failed.
const (
	TabNeedsMe   Tab = "mine"
	TabWaiting   Tab = "waiting"
	TabAll       Tab = "all"
	TabAttention Tab = "attention"
)

// Query selects a page of a queue, the most urgent first.
type Query struct {
	Tab Tab
	// Search, Tool and Agent narrow the queue unless they are empty.
	Search, Tool, Agent string
	Cursor              string
}

// Row is an action in a queue, without its arguments and output.
type Row struct {
	*models.Action
	// NeedsMe is true if the caller's approval would fill a seat.
	NeedsMe bool
}

// In reports whether the row still belongs on a tab.
func (r Row) In(tab Tab) bool {
	if tab == TabAttention {
		return r.Attention
	}
	return r.Status == api.StatusPending && (tab == TabAll || r.NeedsMe == (tab == TabNeedsMe))
}

// Counts says how long each of a person's queues is.
type Counts struct {
	NeedsMe, Pending, Attention int
}

// ByTab returns the length of each tab.
func (c Counts) ByTab() map[Tab]int {
	return map[Tab]int{TabNeedsMe: c.NeedsMe, TabWaiting: c.Pending - c.NeedsMe, TabAll: c.Pending, TabAttention: c.Attention}
}

// needsMe is dualcontrol's CheckApproval as a condition, over what recount noted on the action.
func needsMe(caller auth.Caller) clause.Expr {
	person := caller.Person
	if person == nil || person.DisabledAt != 0 {
		return gorm.Expr("(1 = 0)")
	}
	// The aliases are a JSON list, which holds an address if taking that out changes it.
	var noAlias []clause.Expression
	for _, address := range person.Addresses() {
		noAlias = append(noAlias, gorm.Expr("replace(identity_aliases, ?, '') = identity_aliases", string(canon.Marshal(address))))
	}
	return gorm.Expr(`(status = 'pending'
		AND (self_approval OR (on_behalf_of NOT IN ? AND owner NOT IN ? AND (identity = '' OR (identity NOT IN ? AND ?))))
		AND EXISTS (SELECT 1 FROM viewers WHERE action_id = actions.id AND wanted AND audience IN ?`+selection.OneByOne+`)
		AND NOT EXISTS (SELECT 1 FROM votes WHERE action_id = actions.id AND revision = actions.revision AND person_id = ? AND withdrawn_at = 0`+selection.OneByOne+`))`,
		person.Addresses(), person.Addresses(), person.Names(), clause.And(noAlias...), selection.AudiencesOf(person), person.ID)
}

// Counts returns the lengths of the caller's queues.
func (s *Service) Counts(ctx context.Context, caller auth.Caller) (counts Counts, err error) {
	db := s.store.DB.Read(ctx)
	attention := selection.VisibleOfFew(db, caller).Where("attention").Select("COUNT(*)")
	err = selection.VisibleOfFew(db, caller).Where("status = 'pending'").
		Select("COUNT(*) AS pending, COUNT(*) FILTER (WHERE ?) AS needs_me, (?) AS attention", needsMe(caller), attention).Scan(&counts).Error
	return counts, err
}

// onTab selects a tab's actions, and names the column that orders them.
func onTab(db *gorm.DB, caller auth.Caller, tab Tab) (actions *gorm.DB, urgency string, err error) {
	pending := selection.VisibleOfFew(db, caller).Where("status = 'pending'")
	switch tab {
	case TabNeedsMe:
		return pending.Where("?", needsMe(caller)), "review_by", nil
	case TabWaiting:
		return pending.Where("NOT ?", needsMe(caller)), "review_by", nil
	case TabAll:
		return pending, "review_by", nil
	case TabAttention:
		return selection.VisibleOfFew(db, caller).Where("attention"), "finished_at", nil
	}
	return nil, "", api.Problemf(api.ProblemInvalidParameter, "%q is not a tab of the inbox.", tab)
}

// Inbox returns a page of one of the caller's queues.
func (s *Service) Inbox(ctx context.Context, caller auth.Caller, query Query) (api.Page[Row], error) {
	actions, urgency, err := onTab(s.store.DB.Read(ctx), caller, query.Tab)
	if err != nil {
		return api.Page[Row]{}, err
	}
	actions = selection.Matching(actions, query.Search).Where(&models.Action{Tool: models.Storable(query.Tool), Agent: models.Storable(query.Agent)})
	if query.Cursor != "" {
		var after models.Instant
		var id string
		if _, err := fmt.Sscanf(query.Cursor, "%d-%s", &after, &id); err != nil || !selection.WellFormed(id) {
			return api.Page[Row]{}, selection.ErrBadCursor
		}
		actions = actions.Where("("+urgency+", id) > (?, ?)", after, id)
	}
	rows, err := s.rows(ctx, caller, actions.Order(urgency+", id").Limit(InboxPageSize+1))
	return selection.PageOf(rows, InboxPageSize, func(r Row) string { return inboxCursor(r.Action) }), err
}

// Following returns the row that comes after an action in a queue, or else the queue's first, or nil if it has no other.
// The action keeps its place although it may have left the queue.
func (s *Service) Following(ctx context.Context, caller auth.Caller, query Query, id string) (*Row, error) {
	a, err := s.store.Get(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	place := a.ReviewBy
	if query.Tab == TabAttention {
		place = a.FinishedAt
	}
	for _, query.Cursor = range []string{cursorAt(place, id), ""} {
		page, err := s.Inbox(ctx, caller, query)
		if err != nil {
			return nil, err
		}
		if len(page.Items) > 0 && page.Items[0].ID != id {
			return &page.Items[0], nil
		}
	}
	return nil, nil
}

// CursorBefore returns the cursor of the page that starts with an action.
func CursorBefore(a *models.Action) string { return cursorAt(urgencyOf(a)-1, a.ID) }

func cursorAt(urgency models.Instant, id string) string { return fmt.Sprintf("%d-%s", urgency, id) }

func urgencyOf(a *models.Action) models.Instant { return cmp.Or(a.Deadline(), a.FinishedAt) }

func inboxCursor(a *models.Action) string { return cursorAt(urgencyOf(a), a.ID) }

// Choices is the tools and agents that a queue can be narrowed to.
type Choices struct{ Tools, Agents []string }

// Choices returns those of the caller's pending actions, or of the ones that need attention.
func (s *Service) Choices(ctx context.Context, caller auth.Caller, tab Tab) (choices Choices, err error) {
	if tab != TabAttention {
		tab = TabAll
	}
	actions, _, err := onTab(s.store.DB.Read(ctx), caller, tab)
	if err != nil {
		return choices, err
	}
	var pairs []struct{ Tool, Agent string }
	// This hides the indexes, through which SQLite would read every action to spare itself a sort.
	err = actions.Select("DISTINCT tool || '' AS tool, agent || '' AS agent").Scan(&pairs).Error
	for _, pair := range pairs {
		choices.Tools, choices.Agents = append(choices.Tools, pair.Tool), append(choices.Agents, pair.Agent)
	}
	return Choices{Tools: lists.Union(choices.Tools, nil), Agents: lists.Union(choices.Agents, nil)}, err
}

func (s *Service) rows(ctx context.Context, caller auth.Caller, selected *gorm.DB) ([]Row, error) {
	var actions []*models.Action
	if err := selection.Brief(selected).Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	var mine []string
	err := s.store.DB.Read(ctx).Model(&models.Action{}).Where("id IN ? AND ?", lists.Map(actions, idOf), needsMe(caller)).Pluck("id", &mine).Error
	return lists.Map(actions, func(a *models.Action) Row { return Row{Action: a, NeedsMe: slices.Contains(mine, a.ID)} }), err
}

func idOf(a *models.Action) string { return a.ID }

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
