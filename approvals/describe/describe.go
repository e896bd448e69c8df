// Package describe puts an action into words for agents and people. It does no I/O.
package describe

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// For returns one whole action as the API shows it. Sensitive arguments
// are masked but for its agent, and for a reviewer who is still to vote on them.
func For(caller auth.Caller, a *models.Action, baseURL string) api.Action {
	if caller.Agent == nil && (a.Status != api.StatusPending || !caller.Person.Has(models.RoleReviewer)) {
		a = masking.Action(a)
	}
	return Describe(a, baseURL)
}

// Describe returns the action as the API shows it. It masks nothing that is not masked already.
func Describe(a *models.Action, baseURL string) api.Action {
	expires := a.Deadline()
	if expires == 0 && !a.Held() {
		expires = a.ReviewBy
		if a.Code == api.CodeRunWindowExpired {
			expires = a.RunBy
		}
	}
	described := api.Action{
		ID: a.ID, Status: a.Status, Done: a.Status.Done(), Code: a.Code, Message: Message(a),
		Agent: a.Agent, Run: a.Run, OnBehalfOf: a.OnBehalfOf, Tool: a.Tool, Arguments: soundJSON(a.Arguments), Reason: a.Reason,
		OriginalArguments: soundJSON(a.OriginalArguments), EditedBy: a.Editors, Reference: a.Reference, Erased: a.ErasedAt != 0,
		Summary: a.Summary, Amount: a.Amount(), Rules: a.Terms.Rules, PolicyVersion: a.PolicyVersion,
		Approvals: api.Approvals{Needed: a.ApprovalsNeeded, Given: a.ApprovalsGiven}, Revision: a.Revision,
		ActionDigest: a.ActionDigest, TargetDigest: a.TargetDigest, ReviewDigest: a.ReviewDigest, BlockedBy: a.BlockedBy, DuplicateOf: a.DuplicateOf,
		CreatedAt: a.CreatedAt.Time(), ExpiresAt: expires.TimeOrNil(), FinishedAt: a.FinishedAt.TimeOrNil(),
		ReviewURL:  ReviewURL(a, baseURL),
		CallFormat: a.CallFormat, CallID: a.CallID, IdempotencyKey: a.IdempotencyKey(),
		RunID: a.RunID, Grant: a.GrantID, Untrusted: a.TaintedBy != "", Findings: a.Terms.Findings,
		OnBehalfOfVerified: a.Identity != "", Questions: a.OpenQuestions(),
	}
	if a.Terms.ByAgent {
		described.RunBy, described.MustReport = api.RunByAgent, a.Terms.MustReport
	}
	if a.Status == api.StatusPending {
		described.GrantOffer = a.Terms.Grant.Scope
	}
	if a.Status.Done() {
		output, structured := a.Answer()
		described.Output, described.StructuredOutput = shownOutput(a.Source, output), shownOutput(a.Source, structured)
		described.OutputTruncated = a.OutputTruncated
	}
	return described
}

// Replayed marks a result as that of an earlier call, for a model that would take it for the result of its latest.
func Replayed(described api.Action) api.Action {
	described.Replayed = true
	described.Message = fmt.Sprintf("This is the result of the same call, made at %s. It was not made again. %s",
		described.CreatedAt.Format(time.RFC3339), described.Message)
	if described.CallID != "" && described.Status != api.StatusSucceeded && described.Status != api.StatusUnknown {
		described.Message += " A call with this id gets this result again, so any new try needs a new id."
	}
	return described
}

// ReviewURL returns the address of the action's card.
func ReviewURL(a *models.Action, baseURL string) string { return baseURL + "/actions/" + a.ID }

// soundJSON keeps tampering from making an action unreadable.
func soundJSON(stored []byte) jsontext.Value {
	if canon.Check(stored, canon.MaxDepth) != nil {
		return nil
	}
	return stored
}

// ShownOf is what must be as a card showed it, for its forms to be taken. A vote or an edit names the whole review digest besides.
func ShownOf(a *models.Action) forms.State {
	return forms.State{"its revision": strconv.Itoa(a.Revision)}
}

// EndingOf is ShownOf for marking an action as seen: no one has seen what happened after their page was made.
func EndingOf(a *models.Action) forms.State {
	return forms.State{"its status": string(a.Status), "its late answer": a.LateAnswer}
}

// FailureStatuses lists the endings that no one chose.
var FailureStatuses = []api.Status{api.StatusFailed, api.StatusDenied, api.StatusExpired, api.StatusStale}

// FellThrough reports whether the action ended in a way that no one chose, after people
// had approved it or its agent had been told that it succeeded.
func FellThrough(a *models.Action) bool {
	return slices.Contains(FailureStatuses, a.Status) && (a.Attention || (a.DecidedAt != 0 && a.WasUnknown))
}

// FailedCheck is what Twokey read when it ended an action, which may not be what reviewers saw. Both are masked.
type FailedCheck struct {
	Facts calls.Facts
	// Reviewed is nil if no one was asked about these arguments.
	Reviewed *calls.Facts
	At       time.Time
}

// EndedByCheck reports whether an action ended on facts that its event may hold.
func EndedByCheck(status api.Status) bool {
	return status == api.StatusDenied || status == api.StatusStale
}
