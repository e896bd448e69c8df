package web

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

func detailsOf(event api.Event) (details audit.Details) {
	_ = json.Unmarshal(event.Details, &details) // The log has checked the event's seal.
	return details
}

// tell puts an event of an action into words.
func tell(event api.Event) string { return tellAs(event, auth.ActorName(event.Actor)) }

// tellAs is tell with another name for the event's actor.
func tellAs(event api.Event, actor string) string {
	details := detailsOf(event)
	code := strings.ReplaceAll(details.Code, "_", " ")
	switch audit.Type(event.Type) {
	case audit.Became(api.StatusSucceeded), audit.Became(api.StatusFailed):
		if strings.HasPrefix(event.Actor, "agent:") {
			return "The agent reported that it " + string(details.Status)
		}
	case audit.VoteCast:
		return tellVote(details, actor)
	case audit.VoteRefused:
		return fmt.Sprintf("%s tried to %s, and was refused: %s", actor, details.Vote, code)
	case audit.VoteWithdrawn:
		return tellWithdrawal(details, actor)
	case audit.StepOpened:
		return "The next step opened" + stepFor(details.Groups)
	case audit.Escalated:
		return "Escalated to " + strings.Join(details.Groups, " and ")
	case audit.GrantGiven:
		return fmt.Sprintf("%s granted %s for the rest of the run", actor, scopeText(details.GrantScope))
	case audit.GrantUsed:
		return fmt.Sprintf("Covered by the grant of %s for %s", details.Subject, scopeText(details.GrantScope))
	case audit.Collected:
		if strings.HasPrefix(event.Actor, "person:") {
			return actor + " collected the link or key"
		}
	case audit.AttemptUncertain:
		return fmt.Sprintf("Attempt %d gave no certain answer", details.Attempt)
	case audit.Resent:
		return fmt.Sprintf("Attempt %d sent, with the same idempotency key", details.Attempt)
	case audit.LateAnswer:
		if details.Attempt == 0 {
			return "The agent reported a result that differs from the record"
		}
		return fmt.Sprintf("Attempt %d reported late", details.Attempt)
	case audit.LookedUp:
		return tellLookup(details)
	}
	if deed := deeds[audit.Type(event.Type)]; deed != "" {
		return actor + " " + deed
	}
	return cmp.Or(plainEvents[audit.Type(event.Type)], tellStatus(details, actor, code))
}

// deeds are the events whose words depend only on their actor.
var deeds = map[audit.Type]string{
	audit.Edited:        "edited the arguments",
	audit.NoteAdded:     "added a note",
	audit.QuestionAsked: "asked the agent a question",
	audit.Dismissed:     "marked it as seen",
	audit.Released:      "lifted the pause, and its time to run began afresh",
}

// plainEvents are those whose words do not depend on their details.
var plainEvents = map[audit.Type]string{
	audit.Collected:        "The agent collected the result",
	audit.Erased:           "Its details were erased",
	audit.Restored:         "Restored from a backup, and may have run since",
	audit.Reassessed:       "Checked again, and still waiting",
	audit.TargetUnread:     "A target could not be read",
	audit.Requeued:         "Its targets are now other ones, so it queued for those",
	audit.Held:             "Held by a pause",
	audit.Accepted:         "The tool accepted the call, and did not confirm it",
	audit.Confirmed:        "Stripe confirmed the refund",
	audit.QuestionAnswered: "The agent answered a question, in its own unverified words",
	audit.Tampered:         "This event was tampered with",
}

func stepFor(groups []string) string {
	if len(groups) == 0 {
		return ""
	}
	names := make([]string, len(groups))
	for i, group := range groups {
		names[i] = seatName(group)
	}
	return ", for " + strings.Join(names, " or ")
}

func tellVote(details audit.Details, actor string) string {
	where := ""
	if details.Via == models.CredentialSlack {
		where = " in Slack"
	}
	switch {
	case details.Vote != api.Approve:
		return actor + " rejected" + where
	case details.Signature != nil:
		return actor + " approved, with a passkey"
	}
	return actor + " approved" + where
}

func tellWithdrawal(details audit.Details, actor string) string {
	switch {
	case details.Subject == "":
		return actor + " withdrew their approval"
	case details.Code == string(api.UncountedVoterDisabled):
		return "The approval of " + details.Subject + " no longer counts: their account was disabled, reset or unlinked"
	case details.Code == string(api.UncountedSlackNotAllowed):
		return "The approval of " + details.Subject + " no longer counts: the policy no longer lets this be decided in Slack"
	case details.Code == string(api.UncountedPasskeyRequired):
		return "The approval of " + details.Subject + " no longer counts: it must be signed by a passkey that they still have"
	}
	return "The approval of " + details.Subject + " no longer counts: the policy now demands a more recent sign-in"
}

func tellLookup(details audit.Details) string {
	if details.Status == api.StatusFailed {
		return "A look-up reported late that it had succeeded"
	}
	return fmt.Sprintf("Look-up %d did not settle it", details.Attempt)
}

func tellStatus(details audit.Details, actor, code string) string {
	switch {
	case details.Status == api.StatusSubmitted && details.Revision == 1:
		return "Submitted by " + actor
	case details.Status == api.StatusSubmitted && actor != audit.System:
		return "Taken back to be checked again"
	case details.Status == api.StatusSubmitted:
		return "The tool found the target changed, and did nothing"
	case details.Status == api.StatusPending && details.Code == string(api.CodeApprovalRequired):
		return "Sent to review"
	case details.Status == api.StatusPending:
		return "Sent to review: " + code
	case details.Status == api.StatusApproved && details.Attempt != 0:
		return "The call did not get through, and will be tried again"
	case details.Status == api.StatusApproved:
		return "Cleared to run"
	case details.Status == api.StatusRunning:
		return "Revalidated, and " + howItStarted(details)
	case details.Code == string(api.CodeAccepted):
		return "Accepted by the tool, and not confirmed"
	case details.Status == api.StatusRejected:
		return "Closed without running"
	}
	text := cmp.Or(looks[details.Status].label, string(details.Status))
	if actor != audit.System {
		return text + ", as recorded by " + actor
	}
	if details.Code == string(api.CodeReconciled) {
		return text + ", as a look-up found"
	}
	if details.Code != string(details.Status) {
		text += ": " + code
	}
	return text
}

func howItStarted(details audit.Details) string {
	switch {
	case details.ByAgent:
		return "handed to the agent to run"
	case details.Request != "":
		return "carried out"
	}
	return "sent to the tool"
}
