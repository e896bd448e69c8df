package reports

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

const (
	// HistoryPageSize is how many rows one page of the history holds.
	HistoryPageSize = 50
	// suggestFrom is how many of the newest actions lend their names to a filter's suggestions.
	suggestFrom = 1000
)

// HistoryRow is an action with those whose votes on its final revision stand.
type HistoryRow struct {
	*models.Action
	ApprovedBy, RejectedBy []string
}

// HistoryQuery selects a page of the history.
type HistoryQuery struct {
	HistoryFilter
	Cursor string
	// TotalAll asks for the totals of all that the filter selects, however long that takes.
	TotalAll bool
}

// History is one page of the actions that a filter selects, and the totals of them all.
type History struct {
	Rows api.Page[HistoryRow]
	// Count includes actions without an amount, which Totals leaves out.
	Count  int
	Totals []Totals
	// CountedSince is set if Count and Totals leave out what was submitted earlier, which would take long to read.
	CountedSince models.Instant
}

// History returns the actions that the caller may see and the filter selects, newest first.
func (s *Service) History(ctx context.Context, caller auth.Caller, query HistoryQuery) (history History, err error) {
	firstID, endID, err := query.ids("")
	if err != nil {
		return history, err
	}
	_, pageEndID, err := query.ids(query.Cursor)
	if err != nil {
		return history, err
	}
	err = s.db.Survey(ctx, func(view *gorm.DB) error {
		selected, err := query.narrow(selection.VisibleOfFew(view, caller))
		if err != nil {
			return err
		}
		all, err := segmentsIn(view)
		if err != nil {
			return err
		}
		period := all.between(firstID, endID)
		likely, err := query.sift(view, caller, period)
		if err != nil {
			return err
		}
		if history.Rows, err = s.historyPage(view, likely.between(firstID, pageEndID).actions(selected)); err != nil {
			return err
		}
		switch {
		case query.Cursor == "" && history.Rows.NextCursor == nil:
			history.addUp(lists.Map(history.Rows.Items, func(r HistoryRow) models.SegmentTotal { return sumOf(r.Action) }))
			return nil
		case query.totalled() && selection.SeesEverything(caller):
			totals, err := query.narrowTotals(period.derived(view, "segment_totals"))
			if err != nil {
				return err
			}
			return history.readTotals(totals, period.stale().actions(selected))
		case !query.TotalAll:
			likely, history.CountedSince = likely.newest(quickTotals)
		}
		return history.readTotals(nil, likely.actions(selected))
	})
	return history, err
}

func (s *Service) historyPage(view *gorm.DB, selections []*gorm.DB) (page api.Page[HistoryRow], err error) {
	var rows []HistoryRow
	for _, selected := range selections {
		more, err := s.historyRows(view, selection.Brief(selected).Order("id DESC").Limit(HistoryPageSize+1-len(rows)))
		if err != nil {
			return page, err
		}
		if rows = append(rows, more...); len(rows) > HistoryPageSize {
			break
		}
	}
	return selection.PageOf(rows, HistoryPageSize, func(r HistoryRow) string { return r.ID }), nil
}

func (s *Service) historyRows(view, selected *gorm.DB) ([]HistoryRow, error) {
	var actions []*models.Action
	if err := selected.Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	var votes []struct {
		Cast  models.Vote `gorm:"embedded"`
		Email string
	}
	err := view.Table("votes").Select("votes.*, people.email").Joins("JOIN people ON people.id = person_id").
		Where("action_id IN ? AND withdrawn_at = 0", lists.Map(actions, func(a *models.Action) string { return a.ID })).
		Order("votes.id").Find(&votes).Error
	rows := lists.Map(actions, func(a *models.Action) HistoryRow { return HistoryRow{Action: a} })
	for _, vote := range votes {
		row := &rows[slices.IndexFunc(rows, func(r HistoryRow) bool { return r.ID == vote.Cast.ActionID })]
		switch {
		case vote.Cast.Revision != row.Revision || !s.actions.Genuine(vote.Cast):
		case vote.Cast.Vote == api.Approve:
			row.ApprovedBy = append(row.ApprovedBy, vote.Email)
		default:
			row.RejectedBy = append(row.RejectedBy, vote.Email)
		}
	}
	return rows, err
}

// HistoryNames is what a filter's fields can suggest.
type HistoryNames struct{ Tools, Agents, Reviewers []string }

// HistoryNames returns the names on those of the newest actions that the caller may see.
func (s *Service) HistoryNames(ctx context.Context, caller auth.Caller) (names HistoryNames, err error) {
	err = s.db.Survey(ctx, func(view *gorm.DB) error { return names.read(view, caller) })
	return names, err
}

func (names *HistoryNames) read(db *gorm.DB, caller auth.Caller) error {
	var oldest string
	err := db.Model(&models.Action{}).Select("id").Order("id DESC").Offset(suggestFrom).Limit(1).Scan(&oldest).Error
	newest := func() *gorm.DB { return selection.VisibleOfFew(db, caller).Where("id > ?", oldest) }
	var pairs []struct{ Tool, Agent string }
	err = errors.Join(err,
		db.Raw("SELECT DISTINCT tool, agent FROM (?) AS newest", newest().Select("tool, agent").Order("id DESC").Limit(suggestFrom)).Scan(&pairs).Error,
		db.Raw("SELECT email FROM people WHERE id IN (SELECT person_id FROM votes WHERE action_id > ? AND action_id IN (?)) ORDER BY email",
			oldest, newest().Select("id")).Scan(&names.Reviewers).Error,
	)
	for _, pair := range pairs {
		names.Tools, names.Agents = append(names.Tools, pair.Tool), append(names.Agents, pair.Agent)
	}
	names.Tools, names.Agents = lists.Union(names.Tools, nil), lists.Union(names.Agents, nil)
	return err
}
