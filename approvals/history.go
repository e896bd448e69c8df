package approvals

import (
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/keyring"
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

// History is one page of the actions that a filter selects, and the totals of them all.
type History struct {
	Rows api.Page[HistoryRow]
	// Count includes actions without an amount, which Totals leaves out.
	Count  int
	Totals []Totals
}

// History returns the actions that the caller may see and the filter selects, newest first.
func (s *Service) History(ctx context.Context, caller auth.Caller, filter HistoryFilter, cursor string) (history History, err error) {
	err = s.db.Snapshot(ctx, func(view *gorm.DB) error {
		selected, err := filter.narrow(visible(view, caller))
		if err != nil {
			return err
		}
		selected = selected.Session(&gorm.Session{}) // Two queries build on it.
		page, err := olderThan(selected, cursor)
		if err != nil {
			return err
		}
		rows, err := s.historyRows(view, brief(page).Limit(HistoryPageSize+1))
		if err != nil {
			return err
		}
		history.Rows = pageOf(rows, HistoryPageSize, func(r HistoryRow) string { return r.ID })
		history.Count, history.Totals, err = totalsOf(selected)
		return err
	})
	return history, err
}

func (s *Service) historyRows(view, selection *gorm.DB) ([]HistoryRow, error) {
	var actions []*models.Action
	if err := selection.Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	var votes []struct {
		Cast  models.Vote `gorm:"embedded"`
		Email string
	}
	err := view.Table("votes").Select("votes.*, people.email").Joins("JOIN people ON people.id = person_id").
		Where("action_id IN ? AND withdrawn_at = 0", mapSlice(actions, func(a *models.Action) string { return a.ID })).
		Order("votes.id").Find(&votes).Error
	rows := mapSlice(actions, func(a *models.Action) HistoryRow { return HistoryRow{Action: a} })
	for _, vote := range votes {
		row := &rows[slices.IndexFunc(rows, func(r HistoryRow) bool { return r.ID == vote.Cast.ActionID })]
		switch {
		case vote.Cast.Revision != row.Revision || !s.keys.Sealed(keyring.Vote, sealedVote(vote.Cast), vote.Cast.Seal):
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

// HistoryNames returns the names on the newest actions that the caller may see.
func (s *Service) HistoryNames(ctx context.Context, caller auth.Caller) (names HistoryNames, err error) {
	db := s.db.Read(ctx)
	newest := func(column string) *gorm.DB {
		return visible(db, caller).Select(column).Order("id DESC").Limit(suggestFrom)
	}
	err = errors.Join(
		db.Raw("SELECT DISTINCT tool FROM (?) AS newest ORDER BY tool", newest("tool")).Scan(&names.Tools).Error,
		db.Raw("SELECT DISTINCT agent FROM (?) AS newest ORDER BY agent", newest("agent")).Scan(&names.Agents).Error,
		db.Raw("SELECT email FROM people WHERE id IN (SELECT person_id FROM votes WHERE action_id IN (?)) ORDER BY email",
			newest("id")).Scan(&names.Reviewers).Error,
	)
	return names, err
}
