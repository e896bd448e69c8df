package slackapp

import (
	"cmp"
	"context"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/slack-go/slack"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
)

// choice is what a button stands for. It comes back from Slack, and nothing in it is trusted.
type choice struct {
	Action string   `json:"action"`
	Digest string   `json:"digest"`
	Vote   api.Vote `json:"vote"`
}

func (c choice) String() string { return string(canon.Marshal(c)) }

// confirmation is what the form that confirms a choice carries. Its ticket shows that this person was shown this choice.
type confirmation struct {
	Choice choice `json:"choice"`
	Ticket string `json:"ticket"`
}

var errUnreadable = api.Problemf(api.ProblemInvalidRequest, "Twokey did not make that button or form.")

// callerOf returns the person behind a click. A channel can be shared with other workspaces, whose members see the buttons too.
func (a *App) callerOf(ctx context.Context, click slack.InteractionCallback) (auth.Caller, error) {
	if click.Team.ID != a.workspace || cmp.Or(click.User.TeamID, a.workspace) != a.workspace {
		return auth.Caller{}, errOtherWorkspace
	}
	return a.directory.SlackCaller(ctx, auth.SlackUser{Workspace: a.workspace, ID: click.User.ID})
}

// confirm returns the confirmation that a click opens.
func (a *App) confirm(ctx context.Context, click slack.InteractionCallback) (view slack.ModalViewRequest, err error) {
	caller, err := a.callerOf(ctx, click)
	if err != nil {
		return view, err
	}
	var chosen choice
	if json.Unmarshal([]byte(click.ActionCallback.BlockActions[0].Value), &chosen) != nil {
		return view, errUnreadable
	}
	card, err := a.cardFor(ctx, caller, chosen)
	if err != nil {
		return view, err
	}
	ticket, err := a.directory.IssueSlackTicket(ctx, caller.Person, chosen.String())
	return confirmationView(card, caller.Person, confirmation{chosen, ticket}), err
}

// cardFor returns the action's card, or says why the caller cannot make this choice in Slack now.
func (a *App) cardFor(ctx context.Context, caller auth.Caller, chosen choice) (*inbox.Card, error) {
	card, err := a.Inbox.Card(ctx, caller, chosen.Action)
	if err != nil {
		return nil, err
	}
	obstacle, known := map[api.Vote]string{api.Approve: card.CannotApprove, api.Reject: card.CannotReject}[chosen.Vote]
	why := linkOnly(card)
	switch {
	case !known:
		return nil, errUnreadable
	case card.Action.Status != api.StatusPending && why != "":
		return nil, api.Problemf(api.ProblemNotPending, "The action is not waiting for review. Its status is %s.", card.Action.Status)
	case card.Action.Status != api.StatusPending:
		return nil, card.Current.RequirePending()
	case chosen.Digest != card.ReviewDigest:
		return nil, api.Problemf(api.ProblemDigestMismatch, "The action has changed since that was shown. Look at it again.")
	case why != "":
		return nil, api.Problemf(api.ProblemForbidden, "%s Decide it on its card: %s", why, describe.ReviewURL(card.Action, a.baseURL))
	case obstacle != "":
		return nil, api.Problemf(api.ProblemNotEligible, "%s", obstacle)
	}
	return card, nil
}

func commentOf(sent slack.InteractionCallback) string {
	if sent.View.State == nil {
		return ""
	}
	return strings.TrimSpace(sent.View.State.Values[commentField][commentField].Value)
}

func missingReason(sent slack.InteractionCallback) bool {
	var confirmed confirmation
	return json.Unmarshal([]byte(sent.View.PrivateMetadata), &confirmed) == nil && confirmed.Choice.Vote == api.Reject && commentOf(sent) == ""
}

// vote casts the vote that was confirmed, and returns what to show in the confirmation's place.
func (a *App) vote(ctx context.Context, sent slack.InteractionCallback) (view slack.ModalViewRequest, err error) {
	caller, err := a.callerOf(ctx, sent)
	if err != nil {
		return view, err
	}
	var confirmed confirmation
	if json.Unmarshal([]byte(sent.View.PrivateMetadata), &confirmed) != nil {
		return view, errUnreadable
	}
	chosen := confirmed.Choice
	// The ticket is spent whatever comes of it. Otherwise a second delivery could bring back a vote that was refused or withdrawn.
	ticketErr := a.directory.SpendSlackTicket(ctx, caller.Person, chosen.String(), confirmed.Ticket)
	if _, err := a.cardFor(ctx, caller, chosen); err != nil || ticketErr != nil {
		return view, cmp.Or(err, ticketErr)
	}
	action, err := a.Actions.Vote(ctx, caller, chosen.Action, api.Ballot{Vote: chosen.Vote, ReviewDigest: chosen.Digest, Comment: commentOf(sent)})
	if err != nil {
		return view, err
	}
	return notice("You "+pastOf[chosen.Vote], describe.Notice(action)), nil
}
