package slackapp

import (
	"context"
	"errors"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
)

const (
	// answerWithin leaves a third of Slack's three seconds for the way there and back.
	answerWithin = 2 * time.Second
	workTimeout  = 30 * time.Second
)

// listen answers what comes over the socket, and returns once what was under way is done.
func (a *App) listen(ctx context.Context, socket *socketmode.Client) {
	var working sync.WaitGroup
	defer working.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-socket.Events:
			working.Go(func() {
				defer a.survive()
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), workTimeout)
				defer cancel()
				acknowledge := func(payload any) error { return socket.AckCtx(ctx, event.Request.EnvelopeID, payload) }
				if err := a.handle(ctx, event, acknowledge); err != nil {
					a.log.Warn("a request from Slack got no answer", "error", err)
				}
			})
		}
	}
}

// survive is deferred, so that a fault in one request ends no other.
func (a *App) survive() {
	if fault := recover(); fault != nil {
		a.log.Error("a request from Slack panicked", "panic", fault, "stack", string(debug.Stack()))
	}
}

func (a *App) handle(ctx context.Context, event socketmode.Event, acknowledge func(payload any) error) error {
	switch data := event.Data.(type) {
	case *socketmode.ConnectedEvent:
		a.log.Info("connected to Slack", "workspace", a.workspace)
	case *slack.ConnectionErrorEvent:
		a.log.Warn("cannot connect to Slack", "error", data.ErrorObj, "retry_in", data.Backoff)
	case slack.SlashCommand:
		patience, cancel := context.WithTimeout(ctx, answerWithin)
		defer cancel()
		return acknowledge(commandReply(a.link(patience, data)))
	case slack.InteractionCallback:
		if data.Type == slack.InteractionTypeViewSubmission {
			return a.answerSubmission(ctx, data, acknowledge)
		}
		if err := acknowledge(nil); err != nil || len(data.ActionCallback.BlockActions) == 0 {
			return err
		}
		view, err := a.confirm(ctx, data)
		if err != nil {
			view = a.refusal(err)
		}
		_, err = a.slack.OpenViewContext(ctx, data.TriggerID, view)
		return err
	}
	return nil
}

// answerSubmission puts the vote's result in place of its confirmation. If that is slow to come, it first says so.
func (a *App) answerSubmission(ctx context.Context, sent slack.InteractionCallback, acknowledge func(payload any) error) error {
	if missingReason(sent) {
		return acknowledge(slack.NewErrorsViewSubmissionResponse(map[string]string{commentField: "Say why you reject it."}))
	}
	late := make(chan error, 1)
	timer := time.AfterFunc(answerWithin, func() {
		late <- acknowledge(slack.NewUpdateViewSubmissionResponse(new(notice("One moment", "Twokey has not answered yet."))))
	})
	view, err := a.vote(ctx, sent)
	if err != nil {
		view = a.refusal(err)
	}
	if timer.Stop() {
		return acknowledge(slack.NewUpdateViewSubmissionResponse(&view))
	}
	// The pause keeps the result from overtaking the acknowledgement, which goes another way.
	if err := <-late; err != nil || !sleep(ctx, time.Second) {
		return err
	}
	_, err = a.slack.UpdateViewContext(ctx, view, "", "", sent.View.ID)
	return err
}

func (a *App) refusal(err error) slack.ModalViewRequest {
	if api.ProblemCodeOf(err) == "" {
		return notice("Something went wrong", a.explain(err))
	}
	return notice("Nothing was decided", a.explain(err))
}

// explain words an error for the person in Slack. Only the log gets the cause of a fault.
func (a *App) explain(err error) string {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Detail
	}
	a.log.Error("a request from Slack failed", "error", err)
	return "Twokey could not finish that. See how things stand at " + a.baseURL + ", and try again."
}

var errOtherWorkspace = api.Problemf(api.ProblemForbidden, "Your Slack account is in another workspace than this Twokey's.")

// link answers `/twokey link CODE`.
func (a *App) link(ctx context.Context, command slack.SlashCommand) string {
	words := strings.Fields(command.Text)
	switch {
	case command.TeamID != a.workspace:
		return a.explain(errOtherWorkspace)
	case len(words) != 2 || words[0] != "link":
		return "To link your Slack account, open " + a.baseURL + "/account and press Link Slack."
	}
	code, person, err := a.directory.AnswerSlackLink(ctx, auth.SlackUser{Workspace: command.TeamID, ID: command.UserID, Name: command.UserName}, words[1])
	if err != nil {
		return a.explain(err)
	}
	return "To link this Slack account to " + person.Email + ", type this code on the page on which you began: " + code +
		" Give it to no one. If that is not your address, or someone sent you the command, stop here."
}
