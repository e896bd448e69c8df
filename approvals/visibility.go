package approvals

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

func requesterAudiences(a *models.Action) []string {
	var audiences []string
	for _, requester := range []string{a.OnBehalfOf, a.Owner} {
		if strings.Contains(requester, "@") {
			audiences = append(audiences, selection.PersonAudience(requester))
		}
	}
	return audiences
}

func admit(tx *models.Tx, actionID string, audiences ...string) {
	for _, audience := range audiences {
		models.Insert(tx, "ON CONFLICT DO NOTHING", models.Viewer{ActionID: actionID, Audience: audience})
	}
}

// askVisible is selection.Visible for one action. Its check answers for one that the caller may not see as if it did not exist.
func askVisible(db *gorm.DB, caller auth.Caller, id string) (check func(*models.Action) error) {
	var admissions *models.Answer[string]
	if caller.Person.Has(models.RoleReviewer) && !selection.SeesEverything(caller) {
		admissions = models.Values[string](db, "SELECT audience FROM viewers WHERE action_id = ? AND audience IN ?", id, selection.AudiencesOf(caller.Person))
	}
	return func(a *models.Action) error {
		switch {
		case a == nil:
		case admissions != nil:
			if audience, err := admissions.One(); audience != "" || err != nil {
				return err
			}
		case selection.SeesEverything(caller), caller.Agent != nil && caller.Agent.Name == a.Agent:
			return nil
		}
		return errNotFound
	}
}

func (c *change) requireVisible(caller auth.Caller) error {
	return askVisible(c.tx.DB, caller, c.id)(c.action)
}
