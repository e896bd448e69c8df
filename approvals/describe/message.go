package describe

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// Message tells the model what happened, why, and whether to try again.
func Message(a *models.Action) string {
	if a.IsRequest() {
		return Explanation(a)
	}
	return Explanation(a) + restoreWarning(a) + edits(a) + " " + advice(a) + questions(a)
}

func questions(a *models.Action) string {
	var text strings.Builder
	for _, question := range a.OpenQuestions() {
		fmt.Fprintf(&text, " The reviewer %s asks you, in question %s: %q", question.By, question.ID, question.Text)
	}
	if text.Len() > 0 {
		fmt.Fprintf(&text, " Answer with the tool %s if you have it, or with POST /v1/actions/%s/notes.", api.AnswerTool, a.ID)
	}
	return text.String()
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
			changes = append(changes, fmt.Sprintf("%s is %s, not %s", name, lists.Clip(string(after[name]), words.MaxName), lists.Clip(cmp.Or(string(before[name]), "absent"), words.MaxName)))
		}
	}
	if len(changes) == 0 {
		return ""
	}
	return fmt.Sprintf(" The arguments were edited by %s: %s.", words.Join(a.Editors, "and"), strings.Join(changes, "; "))
}

// Explanation says what happened and why, in words that suit a person as well as a model.
func Explanation(a *models.Action) string {
	if a.ErasedAt != 0 {
		return "It ended as " + words.State(a) + ". Its details have been erased."
	}
	switch a.Status {
	case api.StatusSubmitted, api.StatusPending, api.StatusApproved, api.StatusRunning:
		return progress(a)
	case api.StatusUnknown:
		return "The outcome is unknown: " + words.Sentence(a.Detail) + " The call may have taken effect."
	case api.StatusSucceeded, api.StatusFailed:
		return result(a)
	case api.StatusDenied:
		return "Denied. " + words.Sentence(a.Detail)
	case api.StatusRejected:
		return words.WithComment("Rejected by "+a.DecidedBy, a.Detail)
	case api.StatusCancelled:
		return words.WithComment("Cancelled by "+a.DecidedBy, a.Detail)
	case api.StatusStale:
		return "Its target kept changing, so it was given up."
	case api.StatusExpired:
		if a.Code == api.CodeRunWindowExpired && a.Terms.ByAgent {
			return words.WithComment("It was approved, but the agent did not start it in time", a.Detail)
		}
		if a.Code == api.CodeRunWindowExpired {
			return words.WithComment("It was approved, but could not be run in time", a.Detail)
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
		return "Waiting to be checked against the policy: " + words.Sentence(a.Delay)
	case a.Status == api.StatusSubmitted:
		return "Being checked against the policy."
	case a.Accepted():
		return "The tool has accepted the call, but has not confirmed it yet. Twokey is following it in the tool's records."
	case a.Status == api.StatusRunning && a.Delay != "":
		return "Waiting to send the call again, with the same idempotency key: " + words.Sentence(a.Delay)
	case a.Status == api.StatusRunning && a.Terms.ByAgent:
		return "The agent is running the tool itself, and has not reported its result yet."
	case a.Status == api.StatusRunning:
		return "The tool is running."
	case a.Held():
		return "Approved, and held until a pause is lifted. " + words.Sentence(a.Delay)
	case a.BlockedBy != "":
		return "Approved, and waiting for " + a.BlockedBy + " to finish with the same target."
	case a.Terms.ByAgent:
		return words.WithComment("Approved, and waiting for the agent to start it", a.Delay)
	case a.Delay != "":
		return "Approved, and waiting to try again: " + words.Sentence(a.Delay)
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
	api.CodeLikelyDuplicate: words.RepeatsUnknown,
}

func result(a *models.Action) string {
	const succeeded = api.Code(api.StatusSucceeded)
	switch {
	case a.IsRequest() && a.Terms.Handover != nil:
		return "The change was made. " + a.OnBehalfOf + " is to collect its " + string(a.Terms.Handover.Secret) + "."
	case a.IsRequest() && a.Status == api.StatusSucceeded:
		return "The change was made."
	case a.Reported():
		return "The agent ran the tool itself, and reported that it " + string(a.Status) + "."
	case a.DecidedBy != "":
		return words.WithComment(fmt.Sprintf("Its outcome was unknown, and %s found that it had %s", a.DecidedBy, a.Status), a.Detail)
	case a.Status == api.StatusSucceeded && cmp.Or(a.Code, succeeded) == succeeded:
		return "Executed successfully."
	case a.Code == api.CodeReconciled, strings.HasPrefix(a.Detail, words.SettledByLookup):
		return words.Sentence(a.Detail)
	case a.Code == api.CodeAccepted:
		return "Sent, but it may not be done yet: " + words.Sentence(a.Detail)
	case a.Code == api.CodeRefundPending:
		return "Accepted, but not finished: " + words.Sentence(a.Detail)
	case a.Status == api.StatusSucceeded:
		return "Executed successfully: " + words.Sentence(a.Detail)
	}
	return "Failed: " + words.Sentence(a.Detail)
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
	requirement := a.Terms.Requirement
	standIns := requirement.StandIns()
	seated := slices.DeleteFunc(slices.Clone(a.WaitingFor), func(group string) bool { return slices.Contains(standIns, group) })
	switch {
	case len(seated)+len(standIns) == 0:
		return text + "."
	case len(seated) == 0 && missing > 1:
		return text + ", next from " + words.Join(standIns, "or") + escalationTime(a) + "."
	case len(seated) == 0:
		return text + ", from " + words.Join(standIns, "or") + escalationTime(a) + "."
	case requirement.InOrder() && missing > 1:
		text += ", next from " + fromWhom(seated, 1)
	default:
		text += ", from " + fromWhom(seated, missing)
	}
	if standIns = slices.DeleteFunc(standIns, func(group string) bool { return !slices.Contains(a.WaitingFor, group) }); len(standIns) > 0 {
		text += ". It has escalated to " + words.Join(standIns, "and")
	}
	return text + "."
}

// escalationTime is for an action that only an escalation can move on.
func escalationTime(a *models.Action) string {
	if len(a.WaitingFor) > 0 || a.EscalatesAt == 0 {
		return ""
	}
	return ", once it escalates at " + a.EscalatesAt.Time().UTC().Format(time.RFC3339)
}

// fromWhom names the groups that so many approvals are to come from.
func fromWhom(groups []string, missing int) string {
	switch {
	case slices.Equal(groups, []string{dualcontrol.AnyReviewer}):
		return "any reviewer"
	case slices.Contains(groups, dualcontrol.AnyReviewer):
		named := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return group == dualcontrol.AnyReviewer })
		if missing <= len(named) {
			return words.Groups(named, "and")
		}
		return words.Groups(append(named, dualcontrol.AnyReviewer), "and")
	case missing < len(groups):
		return words.Groups(groups, "or")
	}
	return words.Groups(groups, "and")
}

// Notice is Explanation for a message, in which a warning comes first since the text may be cut short.
func Notice(a *models.Action) string {
	return strings.TrimSpace(restoreWarning(a) + " " + Explanation(a))
}

// mayHaveRunBefore is true of a restored action of which it would otherwise be said that nothing was executed.
func mayHaveRunBefore(a *models.Action) bool {
	return a.RestoredAt != 0 && !slices.Contains([]api.Status{api.StatusRunning, api.StatusSucceeded, api.StatusUnknown}, a.Status)
}

// RestoreWarning says what a restored action may have done that the database has forgotten.
func RestoreWarning(a *models.Action) string {
	if a.StartedAt != 0 && a.StartedAt < a.RestoredAt {
		return "The database has been restored from a backup since, so the refund may have been made again already; check the tool's own records."
	}
	return "It was pending in a backup that has been restored, so it may have run already; check the tool's own records."
}

func restoreWarning(a *models.Action) string {
	if !mayHaveRunBefore(a) {
		return ""
	}
	return " " + RestoreWarning(a)
}

func advice(a *models.Action) string {
	switch {
	case mayHaveRunBefore(a):
		return "Do not submit it again until a person has checked."
	case !a.Status.Done(), a.Status == api.StatusUnknown:
		return adviceWithoutOutcome(a)
	case a.Status == api.StatusSucceeded:
		return "Do not submit it again."
	case a.Code == api.CodeRunWindowExpired && a.DuplicateOf != "":
		return "Nothing was executed, but " + a.DuplicateOf + " was ahead of it on the same target and may have done the same. Do not submit it again until you know."
	case a.Status == api.StatusCancelled && strings.HasPrefix(a.Detail, words.RunStopped):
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

func adviceWithoutOutcome(a *models.Action) string {
	switch {
	case a.Terms.ByAgent && a.Status == api.StatusApproved:
		return "Run it only once POST /v1/actions/" + a.ID + "/start has answered 200; do not submit it again."
	case a.Terms.ByAgent && a.StartedAt != 0 && (a.Status == api.StatusRunning || a.Status == api.StatusUnknown):
		return "Report how it ended, with POST /v1/actions/" + a.ID + "/result; do not submit it again."
	case a.Status == api.StatusRunning:
		return "Wait for the result; do not submit it again."
	case !a.Status.Done():
		return "Not executed yet; do not submit it again."
	case a.DueAt != 0:
		return "Do not submit it again; Twokey is looking it up in the tool's records, so check this action again shortly."
	}
	return "Do not submit it again; a person must find out what happened."
}

func partialEffect(a *models.Action) string {
	if a.Tool == calls.CommandTool {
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
	api.CodeNoApprover:        "Nothing was executed. Tell the user that no one can approve it.",
	api.CodeRequirementFailed: "Nothing was executed.", // What to do next is for the policy's author to say.
	api.CodeToolError:         "It had no effect. Read the output before you try again.",
	api.CodePolicyError:       "Nothing was executed. Trying again at once will not help; tell the user.",
	api.CodePaused:            "Nothing was executed. Try again only once the pause is lifted.",
	api.CodeRunRequired:       "Nothing was executed. Submit it again with `run` set to a name for this task.",
	api.CodeRunStopped:        "Nothing was executed. Submit nothing more for this task.",
	api.CodeBudgetExhausted:   "Nothing was executed. Do not try it again; report what is done and what is not.",
	api.CodeLoopDetected:      "Nothing was executed. Do not try it again; use the earlier result, or take another approach.",
}
