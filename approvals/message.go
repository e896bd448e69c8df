package approvals

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
)

// Message tells the model what happened, why, and whether to try again.
func Message(a *models.Action) string {
	return Explanation(a) + restoreWarning(a) + edits(a) + " " + advice(a)
}

// edits tells the model what differs from its proposal, so that it does not report its own figures as fact.
func edits(a *models.Action) string {
	var before, after map[string]jsontext.Value
	if json.Unmarshal(a.OriginalArguments, &before) != nil || json.Unmarshal(a.Arguments, &after) != nil {
		return ""
	}
	var changes []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if !bytes.Equal(before[name], after[name]) {
			changes = append(changes, fmt.Sprintf("%s is %s, not %s", name, lists.Clip(string(after[name]), maxName), lists.Clip(cmp.Or(string(before[name]), "absent"), maxName)))
		}
	}
	if len(changes) == 0 {
		return ""
	}
	return fmt.Sprintf(" The arguments were edited by %s: %s.", join(a.Editors, "and"), strings.Join(changes, "; "))
}

// Explanation says what happened and why, in words that suit a person as well as a model.
func Explanation(a *models.Action) string {
	if a.ErasedAt != 0 {
		return "It ended as " + State(a) + ". Its details have been erased."
	}
	switch a.Status {
	case api.StatusSubmitted, api.StatusPending, api.StatusApproved, api.StatusRunning:
		return progress(a)
	case api.StatusUnknown:
		return "The outcome is unknown: " + sentence(a.Detail) + " The call may have taken effect."
	case api.StatusSucceeded, api.StatusFailed:
		return result(a)
	case api.StatusDenied:
		return "Denied. " + sentence(a.Detail)
	case api.StatusRejected:
		return withComment("Rejected by "+a.DecidedBy, a.Detail)
	case api.StatusCancelled:
		return withComment("Cancelled by "+a.DecidedBy, a.Detail)
	case api.StatusStale:
		return "Its target kept changing, so it was given up."
	case api.StatusExpired:
		if a.Code == api.CodeRunWindowExpired {
			return withComment("It was approved, but could not be run in time", a.Detail)
		}
		return "It was not approved in time."
	}
	return string(a.Status)
}

// progress explains an open action, and says what it waits for.
func progress(a *models.Action) string {
	switch {
	case a.Status == api.StatusPending:
		return strings.TrimSpace(cmp.Or(a.Detail, backForReview[a.Code]) + " " + waitingFor(a))
	case a.Status == api.StatusSubmitted && a.Delay != "":
		return "Waiting to be checked against the policy: " + sentence(a.Delay)
	case a.Status == api.StatusSubmitted:
		return "Being checked against the policy."
	case a.Accepted():
		return "The tool has accepted the call, but has not confirmed it yet. Twokey is following it in the tool's records."
	case a.Status == api.StatusRunning && a.Delay != "":
		return "Waiting to send the call again, with the same idempotency key: " + sentence(a.Delay)
	case a.Status == api.StatusRunning:
		return "The tool is running."
	case a.Held():
		return "Approved, and held until a pause is lifted. " + sentence(a.Delay)
	case a.BlockedBy != "":
		return "Approved, and waiting for " + a.BlockedBy + " to finish with the same target."
	case a.Delay != "":
		return "Approved, and waiting to try again: " + sentence(a.Delay)
	}
	return "Approved, and about to run."
}

// DuplicateWarning says why an action that has a twin, or an unknown outcome before it, may be a duplicate.
func DuplicateWarning(a *models.Action) string {
	switch {
	case a.Code == api.CodeLikelyDuplicate:
		return cmp.Or(a.Detail, backForReview[a.Code])
	case a.DuplicateOf != "":
		return "This may be the agent's retry of an earlier action."
	}
	return "The same tool was proposed with the same arguments."
}

var backForReview = map[api.Code]string{
	api.CodeTargetChanged:   "Its target changed, so it needs review again.",
	api.CodeToolChanged:     "The upstream changed the tool, so it needs review again.",
	api.CodePolicyChanged:   "The policy changed while it waited.",
	api.CodeLikelyDuplicate: repeatsUnknown,
}

func result(a *models.Action) string {
	const succeeded = api.Code(api.StatusSucceeded)
	switch {
	case a.DecidedBy != "":
		return withComment(fmt.Sprintf("Its outcome was unknown, and %s found that it had %s", a.DecidedBy, a.Status), a.Detail)
	case a.Status == api.StatusSucceeded && cmp.Or(a.Code, succeeded) == succeeded:
		return "Executed successfully."
	case a.Code == api.CodeReconciled, strings.HasPrefix(a.Detail, settledByLookup):
		return sentence(a.Detail)
	case a.Code == api.CodeAccepted:
		return "Sent, but it may not be done yet: " + sentence(a.Detail)
	case a.Code == api.CodeRefundPending:
		return "Accepted, but not finished: " + sentence(a.Detail)
	case a.Status == api.StatusSucceeded:
		return "Executed successfully: " + sentence(a.Detail)
	}
	return "Failed: " + sentence(a.Detail)
}

func waitingFor(a *models.Action) string {
	missing := a.ApprovalsNeeded - a.ApprovalsGiven
	text := fmt.Sprintf("Waiting for %d", missing)
	if a.ApprovalsGiven > 0 {
		text += " more"
	}
	if text += " approval"; missing != 1 {
		text += "s"
	}
	switch {
	case slices.Equal(a.WaitingFor, []string{dualcontrol.AnyReviewer}):
		return text + ", from any reviewer."
	case slices.Contains(a.WaitingFor, dualcontrol.AnyReviewer):
		groups := slices.DeleteFunc(slices.Clone(a.WaitingFor), func(group string) bool { return group == dualcontrol.AnyReviewer })
		if missing <= len(groups) {
			return text + ", from " + listGroups(groups, "and") + "."
		}
		return text + ", from " + listGroups(append(groups, dualcontrol.AnyReviewer), "and") + "."
	case missing < len(a.WaitingFor):
		return text + ", from " + listGroups(a.WaitingFor, "or") + "."
	}
	return text + ", from " + listGroups(a.WaitingFor, "and") + "."
}

// State names the status, and who brought it about if a person or agent did.
func State(a *models.Action) string {
	if a.DecidedBy == "" || (a.Status != api.StatusRejected && a.Status != api.StatusCancelled) {
		return string(a.Status)
	}
	return fmt.Sprintf("%s, by %s", a.Status, a.DecidedBy)
}

// predicate is State with its verb, as in "is pending" and "has failed".
func predicate(a *models.Action) string {
	if a.Status == api.StatusSucceeded || a.Status == api.StatusFailed {
		return "has " + State(a)
	}
	return "is " + State(a)
}
