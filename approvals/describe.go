package approvals

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// DescribeFor returns one whole action as the API shows it. Sensitive arguments
// are masked but for its agent, and for a reviewer who is still to vote on them.
func DescribeFor(caller auth.Caller, a *models.Action, baseURL string) api.Action {
	if caller.Agent == nil && (a.Status != api.StatusPending || !caller.Person.Has(models.RoleReviewer)) {
		a = Masked(a)
	}
	return Describe(a, baseURL)
}

// Describe returns the action as the API shows it. It masks nothing that is not masked already.
func Describe(a *models.Action, baseURL string) api.Action {
	expires := a.Deadline()
	if expires == 0 {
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
		ActionDigest: a.ActionDigest, TargetDigest: a.TargetDigest, ReviewDigest: a.ReviewDigest, BlockedBy: a.BlockedBy,
		CreatedAt: a.CreatedAt.Time(), ExpiresAt: expires.TimeOrNil(), FinishedAt: a.FinishedAt.TimeOrNil(),
		ReviewURL:  ReviewURL(a, baseURL),
		CallFormat: a.CallFormat, CallID: a.CallID,
		RunID: a.RunID, Grant: a.GrantID, Untrusted: a.TaintedBy != "", Findings: a.Terms.Findings,
	}
	if a.Status == api.StatusPending {
		described.GrantOffer = a.Terms.Grant.Scope
	}
	if a.Status.Done() {
		described.Output, described.OutputTruncated = outputJSON(a.Output), a.OutputTruncated
		if a.Source != "" && len(a.Output) > 0 {
			described.Output = canon.Marshal(labelUntrusted(a.Source, a.Output))
		}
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
