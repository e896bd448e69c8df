package auth

import (
	"fmt"
	"strings"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

var accessChanges = map[audit.Type]string{
	audit.PersonAdded:     "added %s",
	audit.AccessChanged:   "changed the roles and groups of %s",
	audit.PersonInvited:   "made a link with which to choose the password of %s",
	audit.PersonReset:     "reset %s",
	audit.PersonDisabled:  "disabled %s",
	audit.PersonEnabled:   "enabled %s",
	audit.PersonConfirmed: "confirmed the account of %s",
	audit.PersonUnlinked:  "unlinked %s",
	audit.TokenCreated:    "made a token for %s",
	audit.TokenRevoked:    "revoked a token of %s",
	audit.AgentAdded:      "created the agent %s",
	audit.AgentChanged:    "changed the agent %s",
	audit.AgentKeyRotated: "made a new key for the agent %s",
	audit.AgentRevoked:    "revoked the agent %s",
}

// log records a change to a person or an agent. The operator needs no second person, so once set-up is over the admins are told instead.
func (d *Directory) log(tx accountTx, entry audit.Entry) error {
	if err := d.audit.Append(tx.Tx, entry); err != nil || entry.Actor != audit.Operator || accessChanges[entry.Type] == "" {
		return err
	}
	if past, err := d.PastSetUpIn(tx.DB); !past {
		return err
	}
	change := fmt.Sprintf(accessChanges[entry.Type], entry.Details.Subject) + accessIn(entry.Details)
	return d.audit.TellAdmins(tx.Tx, "", "The command line "+change+", with no second person.")
}

// accessIn lists, in brackets, the access that an event names.
func accessIn(details audit.Details) string {
	var given []string
	for _, part := range [][2]string{
		{"roles", strings.Join((&models.Person{Roles: details.Roles}).RoleNames(), ", ")},
		{"groups", strings.Join(details.Groups, ", ")},
		{"profile", details.Profile},
		{"owner", details.Owner},
	} {
		if part[1] != "" {
			given = append(given, part[0]+": "+part[1])
		}
	}
	if len(given) == 0 {
		return ""
	}
	return " (" + strings.Join(given, "; ") + ")"
}
