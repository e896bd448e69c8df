package approvals

import (
	"strings"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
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

func (c *change) requireVisible(caller auth.Caller) error {
	return store.AskVisible(c.tx.DB, caller, c.id)(c.action)
}
