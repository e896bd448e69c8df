// Package selection narrows queries of actions: to what a caller may see, to a search, and to a page.
package selection

import (
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
)

// A reviewer sees an action once an audience that they belong to has been admitted
// to it. Audiences are only ever added, so what was theirs to decide stays visible.

// GroupAudience names those who can take a seat.
func GroupAudience(group string) string {
	switch {
	case group == dualcontrol.AnyReviewer:
		return "reviewers"
	case dualcontrol.IsPerson(group):
		return "named:" + group // Unlike a PersonAudience, it is only for reviewers, and takes in their aliases.
	}
	return "group:" + group
}

// PersonAudience names one person.
func PersonAudience(email string) string { return "person:" + email }

// SeatAudiences names those who can take the action's seats for some groups.
func SeatAudiences(a *models.Action, groups []string) []string {
	if a.IsRequest() {
		return lists.Map(a.Terms.Deciders, PersonAudience)
	}
	return lists.Map(groups, GroupAudience)
}

// AudiencesOf lists the audiences that a person belongs to.
func AudiencesOf(person *models.Person) []string {
	if !person.Has(models.RoleReviewer) {
		return []string{PersonAudience(person.Email)}
	}
	audiences := []string{GroupAudience(dualcontrol.AnyReviewer), PersonAudience(person.Email)}
	for _, group := range slices.Concat(person.Groups, person.Addresses()) {
		audiences = append(audiences, GroupAudience(group))
	}
	return audiences
}

// Visible selects the actions that the caller may see. Every read of several actions starts here.
func Visible(db *gorm.DB, caller auth.Caller) *gorm.DB {
	actions := db.Model(&models.Action{})
	switch {
	case caller.Agent != nil:
		return actions.Where("actions.agent = ? AND actions.identity = ?", caller.Agent.Name, caller.Token.Identity)
	case SeesEverything(caller):
		return actions
	}
	return Admitted(db, caller)
}

// VisibleOfFew is Visible for a query that other conditions keep short.
func VisibleOfFew(db *gorm.DB, caller auth.Caller) *gorm.DB {
	if !seesByAdmission(caller) {
		return Visible(db, caller)
	}
	return db.Model(&models.Action{}).Where(admission(caller.Person).ForEach())
}

// VisibleAmong is Visible for the ids from one up to another.
func VisibleAmong(db *gorm.DB, caller auth.Caller, firstID, endID string) *gorm.DB {
	actions := db.Model(&models.Action{}).Where("id >= ? AND id < ?", firstID, endID)
	if !seesByAdmission(caller) {
		return Visible(actions, caller)
	}
	return actions.Where(admission(caller.Person).Among(firstID, endID))
}

// SeesEverything is true of auditors and admins.
func SeesEverything(caller auth.Caller) bool {
	return caller.ActsAs(models.RoleAuditor) || caller.ActsAs(models.RoleAdmin)
}

func seesByAdmission(caller auth.Caller) bool {
	return caller.Person.Has(models.RoleReviewer) && !SeesEverything(caller)
}

func admission(person *models.Person) Related {
	return Related{"viewers", gorm.Expr("audience IN ?", AudiencesOf(person))}
}

// Admitted selects the actions that the caller sees as a reviewer.
func Admitted(db *gorm.DB, caller auth.Caller) *gorm.DB {
	actions := db.Model(&models.Action{})
	if !caller.Person.Has(models.RoleReviewer) {
		return actions.Where("1 = 0")
	}
	return actions.Where("EXISTS (SELECT 1 FROM viewers WHERE action_id = actions.id AND ?)", admission(caller.Person).Where)
}

// Sees is Visible for one action that has been read, with its viewers.
func Sees(caller auth.Caller, a *models.Action, viewers []models.Viewer) bool {
	if caller.Agent != nil {
		return caller.Origin() == a.Origin()
	}
	return SeesEverything(caller) || isAdmitted(caller, viewers)
}

func isAdmitted(caller auth.Caller, viewers []models.Viewer) bool {
	if !caller.Person.Has(models.RoleReviewer) {
		return false
	}
	audiences := AudiencesOf(caller.Person)
	return slices.ContainsFunc(viewers, func(v models.Viewer) bool { return slices.Contains(audiences, v.Audience) })
}

// RequireResolver admits an admin, and a reviewer who sees the action as a reviewer: being an auditor too adds nothing.
func RequireResolver(caller auth.Caller, viewers []models.Viewer) error {
	if caller.Person.Has(models.RoleAdmin) || isAdmitted(caller, viewers) {
		return nil
	}
	return api.Problemf(api.ProblemForbidden, "Only an admin or one of the action's reviewers can resolve it.")
}

// OneByOne ends a subquery that is to be run for each row. PostgreSQL would otherwise
// join it, or hash it, and so read its whole table for the sake of a few rows.
const OneByOne = " LIMIT 1 OFFSET 0"

// Related says that an action has a row in another table. Its two forms select the same actions, at different costs.
type Related struct {
	Table string
	Where clause.Expr
}

// ForEach looks the row up for each action, which suits a query that stops early.
func (r Related) ForEach() clause.Expr {
	return gorm.Expr("EXISTS (SELECT 1 FROM "+r.Table+" WHERE action_id = actions.id AND ?"+OneByOne+")", r.Where)
}

// Among reads the table once for a range of ids, which is far quicker if most of the range is to be read.
func (r Related) Among(firstID, endID string) clause.Expr {
	return gorm.Expr("actions.id IN (SELECT action_id FROM "+r.Table+" WHERE action_id >= ? AND action_id < ? AND ?)", firstID, endID, r.Where)
}
