package approvals

import (
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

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
