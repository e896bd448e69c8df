package words

import (
	"strings"

	"github.com/twokey/twokey/models"
)

// These sentences are stored in rows and events, and some are recognised there later.

// RunStopped starts the detail of an action that ended because its run was stopped.
const RunStopped = "The run was stopped."

// Why an action or a grant ends with a change to its agent.
const (
	AgentRevoked = "The agent was revoked."
	AgentChanged = "An admin changed the agent's profile or owner."
)

// A look-up asks the tool's own records what came of a call. It settles an unknown outcome,
// follows a call that the tool has only accepted, and watches a Stripe refund, which can fail after it was made.

// These start the detail of an action that a look-up has ended.
const (
	SettledByLookup = "Its outcome was unknown, and a look-up settled it: "
	FollowedToEnd   = "The tool had accepted it, and a look-up found how it ended: "
	FailedLater     = "The refund was made, but has failed since, so the customer has not been paid: "
)

// Why a call is a likely duplicate.
const (
	RepeatsOverwritten = "The same call was made before, and another write may have changed its target since, so this one may be a duplicate."
	RepeatsUnknown     = "An earlier action on the same target, whose outcome was unknown, has or may have succeeded, so this one may be a duplicate."
	RepeatsIdentical   = "The agent had made an identical call, which was open or had succeeded within the hour, so this one may be a duplicate."
)

// HeldByRestore says why a restored action cannot be approved yet.
const HeldByRestore = "It cannot be approved until the pause is lifted."

// StopNotice is RunStopped with the reason that was given.
func StopNotice(run *models.Run) string { return strings.TrimSpace(RunStopped + " " + run.StopReason) }

// QuoteRejection is a stored format: erasing knows by it which rejection a denied retry quotes.
func QuoteRejection(rejected *models.Action) string {
	return WithComment("The same call was just rejected by "+rejected.DecidedBy, rejected.Detail)
}

// PauseSubject names a pause in the audit log.
func PauseSubject(scope models.PauseScope, name string) string {
	return strings.TrimSuffix(string(scope)+":"+name, ":")
}
