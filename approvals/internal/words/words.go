// Package words holds the phrases that several packages put in messages and rows, and the limits on text.
package words

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
)

// Groups is Join for the groups of reviewers.
func Groups(groups []string, conjunction string) string {
	names := slices.Clone(groups)
	if i := slices.Index(names, dualcontrol.AnyReviewer); i >= 0 {
		if names[i] = "another reviewer"; conjunction == "or" {
			return names[i]
		}
	}
	return Join(names, conjunction)
}

// Join lists names as in "a, b and c".
func Join(names []string, conjunction string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + conjunction + " " + names[len(names)-1]
}

// WithComment ends a sentence, with the comment if there is one.
func WithComment(text, comment string) string {
	if comment == "" {
		return text + "."
	}
	return text + ": " + Sentence(comment)
}

// Sentence adds a full stop unless the text has its own ending.
func Sentence(text string) string {
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "!") || strings.HasSuffix(text, "?") {
		return text
	}
	return text + "."
}

// State names the status, and who brought it about if a person or agent did.
func State(a *models.Action) string {
	if a.DecidedBy == "" || (a.Status != api.StatusRejected && a.Status != api.StatusCancelled) {
		return string(a.Status)
	}
	return fmt.Sprintf("%s, by %s", a.Status, a.DecidedBy)
}

// Predicate is State with its verb, as in "is pending" and "has failed".
func Predicate(a *models.Action) string {
	if a.Status == api.StatusSucceeded || a.Status == api.StatusFailed {
		return "has " + State(a)
	}
	return "is " + State(a)
}

// Limits on text, in characters.
const (
	MaxName    = 255
	MaxComment = 10_000
)

// MaxSummary is in characters.
const MaxSummary = 2000

// CheckText refuses a text that cannot be stored, or has more than so many characters.
func CheckText(field, text string, most int) error {
	switch {
	case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		return api.Problemf(api.ProblemInvalidRequest, "%s must be valid UTF-8 without NUL characters.", field)
	case utf8.RuneCountInString(text) > most:
		return api.Problemf(api.ProblemInvalidRequest, "%s is longer than %d characters.", field, most)
	}
	return nil
}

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
