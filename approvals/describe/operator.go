package describe

import (
	"fmt"
	"strings"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

var accessChanges = map[audit.Type]string{
	audit.PersonAdded:     "Added %s",
	audit.AccessChanged:   "Changed the roles and groups of %s",
	audit.PersonInvited:   "Made a link with which to choose the password of %s",
	audit.PersonReset:     "Reset %s",
	audit.PersonDisabled:  "Disabled %s",
	audit.PersonEnabled:   "Enabled %s",
	audit.PersonUnlinked:  "Unlinked %s",
	audit.TokenCreated:    "Made a token for %s",
	audit.TokenRevoked:    "Revoked a token of %s",
	audit.AgentAdded:      "Created the agent %s",
	audit.AgentChanged:    "Changed the agent %s",
	audit.AgentKeyRotated: "Made a new key for the agent %s",
	audit.AgentRevoked:    "Revoked the agent %s",
}

// OperatorChange words a change to a person or an agent that was made on the command line. It is empty for any other event.
func OperatorChange(record audit.Record) string {
	format, details := accessChanges[audit.Type(record.Type)], record.Details
	if format == "" || record.Actor != audit.Operator {
		return ""
	}
	var given []string
	for _, part := range [][2]string{
		{"roles", strings.Join((&models.Person{Roles: details.Roles}).RoleNames(), ", ")}, {"groups", strings.Join(details.Groups, ", ")},
		{"profile", details.Profile}, {"owner", details.Owner},
	} {
		if part[1] != "" {
			given = append(given, part[0]+": "+part[1])
		}
	}
	if len(given) == 0 {
		return fmt.Sprintf(format, details.Subject)
	}
	return fmt.Sprintf(format+" (%s)", details.Subject, strings.Join(given, "; "))
}
