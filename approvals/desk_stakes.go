package approvals

import (
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/models"
)

// stakes is an action with who may see it, whose approval it wants, and who has voted on its revision.
type stakes struct {
	*models.Action
	audiences, wanted, voters []string
}

// stakesIn reads the actions that meet a condition, with the columns that a selection has.
func stakesIn(view, columns *gorm.DB, condition clause.Expr) ([]stakes, error) {
	var actions []*models.Action
	if err := columns.Where("?", condition).Find(&actions).Error; err != nil || len(actions) == 0 {
		return nil, err
	}
	all, byID := make([]stakes, len(actions)), make(map[string]*stakes, len(actions))
	for i, a := range actions {
		all[i].Action, byID[a.ID] = a, &all[i]
	}
	var viewers []models.Viewer
	var votes []struct {
		ActionID, PersonID string
		Revision           int
	}
	const ofThese = "action_id IN (SELECT id FROM actions WHERE ?)"
	err := errors.Join(
		view.Where(ofThese, condition).Find(&viewers).Error,
		view.Model(&models.Vote{}).Where("withdrawn_at = 0 AND "+ofThese, condition).Find(&votes).Error,
	)
	for _, viewer := range viewers {
		s := byID[viewer.ActionID]
		if s.audiences = append(s.audiences, viewer.Audience); viewer.Wanted {
			s.wanted = append(s.wanted, viewer.Audience)
		}
	}
	for _, vote := range votes {
		if s := byID[vote.ActionID]; vote.Revision == s.Revision {
			s.voters = append(s.voters, vote.PersonID)
		}
	}
	return all, err
}
