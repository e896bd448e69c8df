package approvals

import (
	"regexp"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

// A reviewer sees an action once an audience that they belong to has been admitted
// to it. Audiences are only ever added, so what was theirs to decide stays visible.

var idPattern = regexp.MustCompile(`^` + models.ActionIDPrefix + `_[0-9a-f]{30}$`)

// wellFormed keeps text that no id could be, NUL included, away from the database.
func wellFormed(id string) bool { return idPattern.MatchString(id) }

func groupAudience(group string) string {
	if group == dualcontrol.AnyReviewer {
		return "reviewers"
	}
	return "group:" + group
}

func personAudience(email string) string { return "person:" + email }

func requesterAudiences(a *models.Action) []string {
	var audiences []string
	for _, requester := range []string{a.OnBehalfOf, a.Owner} {
		if strings.Contains(requester, "@") {
			audiences = append(audiences, personAudience(requester))
		}
	}
	return audiences
}

func audiencesOf(person *models.Person) []string {
	audiences := []string{groupAudience(dualcontrol.AnyReviewer), personAudience(person.Email)}
	for _, group := range person.Groups {
		audiences = append(audiences, groupAudience(group))
	}
	return audiences
}

func admit(tx *models.Tx, actionID string, audiences ...string) error {
	if len(audiences) == 0 {
		return nil
	}
	viewers := make([]models.Viewer, len(audiences))
	for i, audience := range audiences {
		viewers[i] = models.Viewer{ActionID: actionID, Audience: audience}
	}
	return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(viewers).Error
}

// visible selects the actions that the caller may see. Every read of actions starts here.
func visible(db *gorm.DB, caller auth.Caller) *gorm.DB {
	actions := db.Model(&models.Action{})
	switch {
	case caller.Agent != nil:
		return actions.Where("actions.agent = ?", caller.Agent.Name)
	case seesEverything(caller):
		return actions
	}
	return admitted(db, caller)
}

func seesEverything(caller auth.Caller) bool {
	return caller.Require(models.RoleAuditor) == nil || caller.Require(models.RoleAdmin) == nil
}

// admitted selects the actions that the caller sees as a reviewer.
func admitted(db *gorm.DB, caller auth.Caller) *gorm.DB {
	actions := db.Model(&models.Action{})
	if !caller.Person.Has(models.RoleReviewer) {
		return actions.Where("1 = 0")
	}
	return actions.Where("EXISTS (SELECT 1 FROM viewers WHERE action_id = actions.id AND audience IN ?)", audiencesOf(caller.Person))
}

// requireVisible answers for an action that the caller may not see as if it did not exist.
func (c *change) requireVisible(caller auth.Caller) error {
	found, err := models.Find[models.Action](visible(c.tx.DB, caller).Select("id").Where("id = ?", c.action.ID))
	if found == nil && err == nil {
		return errNotFound
	}
	return err
}
