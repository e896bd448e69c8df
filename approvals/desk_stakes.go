package approvals

import (
	"errors"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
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

// onlooker applies visible and needsMe to what has been read. A test holds it equal to them.
type onlooker struct {
	id      string
	seesAll bool
	agent   *models.Agent
	// audiences is empty for anyone but a reviewer.
	audiences, addresses []string
}

func onlookerOf(caller auth.Caller) onlooker {
	who := onlooker{seesAll: selection.SeesEverything(caller), agent: caller.Agent}
	if person := caller.Person; person.Has(models.RoleReviewer) {
		who.id, who.audiences, who.addresses = person.ID, selection.AudiencesOf(person), person.Addresses()
	}
	return who
}

func (who onlooker) among(audiences []string) bool {
	return slices.ContainsFunc(audiences, func(audience string) bool { return slices.Contains(who.audiences, audience) })
}

func (who onlooker) sees(s stakes) bool {
	if who.agent != nil {
		return s.Agent == who.agent.Name
	}
	return who.seesAll || who.among(s.audiences)
}

func (who onlooker) isNeeded(s stakes) bool {
	requester := slices.Contains(who.addresses, s.OnBehalfOf) || slices.Contains(who.addresses, s.Owner)
	return s.Status == api.StatusPending && (s.SelfApproval || !requester) && who.among(s.wanted) && !slices.Contains(s.voters, who.id)
}

func (who onlooker) row(s stakes) Row { return Row{Action: s.Action, NeedsMe: who.isNeeded(s)} }
