package approvals

import (
	"regexp"
	"strings"

	"gorm.io/gorm"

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

func admit(tx *models.Tx, actionID string, audiences ...string) {
	for _, audience := range audiences {
		models.Insert(tx, "ON CONFLICT DO NOTHING", models.Viewer{ActionID: actionID, Audience: audience})
	}
}

// visible selects the actions that the caller may see. Every read of actions starts here, or with askVisible.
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

// oneByOne ends a subquery that is to be run for each row. PostgreSQL would otherwise
// join it, or hash it, and so read its whole table for the sake of a few rows.
const oneByOne = " LIMIT 1 OFFSET 0"

// visibleOfFew is visible for a query that other conditions keep short.
func visibleOfFew(db *gorm.DB, caller auth.Caller) *gorm.DB {
	if seesEverything(caller) || !caller.Person.Has(models.RoleReviewer) {
		return visible(db, caller)
	}
	return db.Model(&models.Action{}).Where("EXISTS ("+admission+oneByOne+")", audiencesOf(caller.Person))
}

func seesEverything(caller auth.Caller) bool {
	return caller.Require(models.RoleAuditor) == nil || caller.Require(models.RoleAdmin) == nil
}

const admission = "SELECT 1 FROM viewers WHERE action_id = actions.id AND audience IN ?"

// admitted selects the actions that the caller sees as a reviewer.
func admitted(db *gorm.DB, caller auth.Caller) *gorm.DB {
	actions := db.Model(&models.Action{})
	if !caller.Person.Has(models.RoleReviewer) {
		return actions.Where("1 = 0")
	}
	return actions.Where("EXISTS ("+admission+")", audiencesOf(caller.Person))
}

// askVisible is visible for one action. Its check answers for one that the caller may not see as if it did not exist.
func askVisible(db *gorm.DB, caller auth.Caller, id string) (check func(*models.Action) error) {
	var admissions *models.Answer[string]
	if caller.Person.Has(models.RoleReviewer) && !seesEverything(caller) {
		admissions = models.Values[string](db, "SELECT audience FROM viewers WHERE action_id = ? AND audience IN ?", id, audiencesOf(caller.Person))
	}
	return func(a *models.Action) error {
		switch {
		case a == nil:
		case admissions != nil:
			if audience, err := admissions.One(); audience != "" || err != nil {
				return err
			}
		case seesEverything(caller), caller.Agent != nil && caller.Agent.Name == a.Agent:
			return nil
		}
		return errNotFound
	}
}

func (c *change) requireVisible(caller auth.Caller) error {
	return askVisible(c.tx.DB, caller, c.id)(c.action)
}
