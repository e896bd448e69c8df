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
	"github.com/twokey/twokey/policy"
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
	case api.StatusSubmitted:
		return "Being checked against the policy."
	case api.StatusPending:
		return strings.TrimSpace(backForReview[a.Code] + " " + waitingFor(a))
	case api.StatusApproved:
		if a.BlockedBy != "" {
			return "Approved, and waiting for " + a.BlockedBy + " to finish with the same target."
		}
		return "Approved, and about to run."
	case api.StatusRunning:
		return "The tool is running."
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
			return "It was approved, but could not be run in time."
		}
		return "It was not approved in time."
	}
	return string(a.Status)
}

var backForReview = map[api.Code]string{
	api.CodeTargetChanged:   "Its target changed, so it needs review again.",
	api.CodeToolChanged:     "The upstream changed the tool, so it needs review again.",
	api.CodePolicyChanged:   "The policy changed while it waited.",
	api.CodeLikelyDuplicate: "An earlier action on the same target, whose outcome was unknown, has or may have succeeded, so this one may be a duplicate.",
}

func result(a *models.Action) string {
	const succeeded = api.Code(api.StatusSucceeded)
	switch {
	case a.DecidedBy != "":
		return withComment(fmt.Sprintf("Its outcome was unknown, and %s found that it had %s", a.DecidedBy, a.Status), a.Detail)
	case a.Status == api.StatusSucceeded && cmp.Or(a.Code, succeeded) == succeeded:
		return "Executed successfully."
	case strings.HasPrefix(a.Detail, settledByLookup):
		return sentence(a.Detail)
	case a.Code == api.CodeRefundPending:
		return "Accepted, but not finished: " + sentence(a.Detail)
	case a.Status == api.StatusSucceeded:
		return "Executed successfully: " + sentence(a.Detail)
	}
	return "Failed: " + sentence(a.Detail)
}

func advice(a *models.Action) string {
	switch {
	case mayHaveRunBefore(a):
		return "Do not submit it again until a person has checked."
	case a.Status == api.StatusRunning:
		return "Wait for the result; do not submit it again."
	case !a.Status.Done():
		return "Not executed yet; do not submit it again."
	case a.Status == api.StatusSucceeded:
		return "Do not submit it again."
	case a.Status == api.StatusUnknown && a.DueAt != 0:
		return "Do not submit it again; Twokey is looking it up in the tool's records, so check this action again shortly."
	case a.Status == api.StatusUnknown:
		return "Do not submit it again; a person must find out what happened."
	case a.Code == api.CodeRunWindowExpired && a.DuplicateOf != "":
		return "Nothing was executed, but " + a.DuplicateOf + " was ahead of it on the same target and may have done the same. Do not submit it again until you know."
	case a.Status == api.StatusCancelled && strings.HasPrefix(a.Detail, runStopped):
		return adviceByCode[api.CodeRunStopped]
	case a.Status == api.StatusExpired, a.Status == api.StatusStale, a.Status == api.StatusCancelled:
		return "Nothing was executed. Submit it again only if it is still wanted."
	case a.Code == api.CodeToolError && a.Terms.Partial:
		return partialEffect(a) + " Read the output before you try again."
	case a.Code == api.CodePolicyViolation && len(a.Terms.Rules) == 0: // A jail, a grammar or a guard has said what it would take.
		return "Nothing was executed. Do not repeat this call as it is."
	case adviceByCode[a.Code] != "":
		return adviceByCode[a.Code]
	case a.Status == api.StatusFailed:
		return "It had no effect. You may try again later."
	}
	return "Nothing was executed. Do not try it again."
}

func partialEffect(a *models.Action) string {
	if a.Tool == policy.CommandTool {
		return "It may have changed files in the workspace."
	}
	return "It may have done part of its work."
}

// CorrectIt is the advice to a model whose call was refused for its arguments.
const CorrectIt = "Nothing was executed. Try again only with corrected arguments."

var adviceByCode = map[api.Code]string{
	api.CodeInvalidArguments:  CorrectIt,
	api.CodeInvalidAmount:     CorrectIt,
	api.CodeTargetNotFound:    CorrectIt,
	api.CodeRequirementFailed: CorrectIt,
	api.CodeToolError:         "It had no effect. Read the output before you try again.",
	api.CodePolicyError:       "Nothing was executed. Trying again at once will not help; tell the user.",
	api.CodePaused:            "Nothing was executed. Try again only once the pause is lifted.",
	api.CodeRunRequired:       "Nothing was executed. Submit it again with `run` set to a name for this task.",
	api.CodeRunStopped:        "Nothing was executed. Submit nothing more for this task.",
	api.CodeBudgetExhausted:   "Nothing was executed. Do not try it again; report what is done and what is not.",
	api.CodeLoopDetected:      "Nothing was executed. Do not try it again; use the earlier result, or take another approach.",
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

func listGroups(groups []string, conjunction string) string {
	names := slices.Clone(groups)
	if i := slices.Index(names, dualcontrol.AnyReviewer); i >= 0 {
		if names[i] = "another reviewer"; conjunction == "or" {
			return names[i]
		}
	}
	return join(names, conjunction)
}

func join(names []string, conjunction string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + conjunction + " " + names[len(names)-1]
}

func withComment(text, comment string) string {
	if comment == "" {
		return text + "."
	}
	return text + ": " + sentence(comment)
}

func sentence(text string) string {
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "!") || strings.HasSuffix(text, "?") {
		return text
	}
	return text + "."
}
