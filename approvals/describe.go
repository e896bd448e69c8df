package approvals

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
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

// AddEarlierOutcomes tells an agent what became of the actions that its likely duplicates may repeat.
// That is read for each reply, since it can change, and can be erased.
func (s *Service) AddEarlierOutcomes(ctx context.Context, caller auth.Caller, actions []api.Action) error {
	var ids []string
	for _, a := range actions {
		if a.DuplicateOf != "" && caller.Agent != nil {
			ids = append(ids, a.DuplicateOf)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	var earlier []*models.Action
	err := selection.Brief(selection.Visible(s.db.Read(ctx), caller)).Where("id IN ?", ids).Find(&earlier).Error
	for _, first := range earlier {
		outcome := fmt.Sprintf(" The earlier action, %s, is %s. %s", first.ID, first.Status, Explanation(first))
		if first.Reference != "" {
			outcome += " The tool's reference for it is " + sentence(first.Reference)
		}
		for i, a := range actions {
			if a.DuplicateOf == first.ID && a.Status != api.StatusSucceeded {
				actions[i].Message += outcome
			}
		}
	}
	return err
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
