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
		selected, err := query.selector(view, caller)
		if err != nil {
			return err
		}
		all, err := segmentsIn(view)
		if err != nil {
			return err
		}
		sifter, err := newSifter(view, caller, query.HistoryFilter)
		if err != nil {
			return err
		}
		if history.Rows, err = s.historyPage(sifter, all.between(firstID, pageEndID), selected); err != nil {
			return err
		}
		period := all.between(firstID, endID)
		switch {
		case query.Cursor == "" && history.Rows.NextCursor == nil:
			history.addUp(lists.Map(history.Rows.Items, func(r HistoryRow) models.SegmentTotal { return sumOf(r.Action) }))
			return nil
		case query.totalled() && selection.SeesEverything(caller):
			totals, err := query.narrowTotals(period.derived(view, "segment_totals"))
			if err != nil {
				return err
			}
			return history.readTotals(totals, period.stale().runs(selected))
		}
		return history.totalActions(sifter, period, selected, query.TotalAll)
	})
	return history, err
}

// historyPage asks for one segment at a time, since PostgreSQL may read all that match in a range before it takes the newest.
func (s *Service) historyPage(sifter sifter, period segments, selected selector) (page api.Page[HistoryRow], err error) {
	var actions []*models.Action
	err = sifter.newestFirst(period, func(likely segments) (bool, error) {
		for _, segment := range slices.Backward(likely) {
			var more []*models.Action
			err := selection.Brief(selected(segment.FirstID, segment.EndID)).Order("id DESC").Limit(HistoryPageSize + 1 - len(actions)).Find(&more).Error
			if actions = append(actions, more...); len(actions) > HistoryPageSize || err != nil {
				return true, err
			}
		}
		return false, nil
	})
	if err != nil {
		return page, err
	}
	rows, err := s.withVoters(sifter.view, actions)
	return selection.PageOf(rows, HistoryPageSize, func(r HistoryRow) string { return r.ID }), err
}

func (s *Service) withVoters(view *gorm.DB, actions []*models.Action) ([]HistoryRow, error) {
	if len(actions) == 0 {
		return nil, nil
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
	err := db.Model(&models.Action{}).Select("id").Order("id DESC").Offset(suggestFrom - 1).Limit(1).Scan(&oldest).Error
	newest := func() *gorm.DB { return selection.VisibleAmong(db, caller, oldest, endOfIDs) }
	var pairs []struct{ Tool, Agent string }
	err = errors.Join(err,
		db.Raw("SELECT DISTINCT tool, agent FROM (?) AS newest", newest().Select("tool, agent").Order("id DESC").Limit(suggestFrom)).Scan(&pairs).Error,
		db.Raw("SELECT email FROM people WHERE id IN (SELECT person_id FROM votes WHERE action_id >= ? AND action_id IN (?)) ORDER BY email",
			oldest, newest().Select("id")).Scan(&names.Reviewers).Error,
	)
	for _, pair := range pairs {
		names.Tools, names.Agents = append(names.Tools, pair.Tool), append(names.Agents, pair.Agent)
	}
	names.Tools, names.Agents = lists.Union(names.Tools, nil), lists.Union(names.Agents, nil)
	return err
}
