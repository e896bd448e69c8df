package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// Function is a tool that the agent runs itself. It gets the running action, whose Arguments a reviewer may have edited.
type Function func(ctx context.Context, action *api.Action) (output any, err error)

// DoLocal is Do for a tool with `run_by: agent`. It calls the function at most once, and only if Twokey lets it start. It then reports the result.
//
// If the function fails, so does the action, and DoLocal returns the function's error. But an error may have come after the effect. So if the tool
// has an amount or is irreversible, only an error that matches [ErrNoEffect] is reported, and any other leaves the action to become unknown.
func (c *Client) DoLocal(ctx context.Context, submission api.Submission, options Options, function Function) (*api.Action, error) {
	started, err := c.Begin(ctx, submission, options)
	if errors.Is(err, api.ProblemAlreadyStarted) && started != nil {
		return started, nil // It is the repeat of a call that has succeeded.
	}
	if err != nil {
		return started, err
	}
	output, failure := function(ctx, started)
	result := api.Result{Outcome: api.StatusSucceeded}
	switch {
	case failure == nil:
	case errors.Is(failure, ErrNoEffect):
		result.Outcome, output = api.StatusFailed, failure.Error()
	case started.MustReport:
		return started, errors.Join(&UnknownOutcomeError{started}, failure)
	default: // The error's text may hold a secret.
		result.Outcome, output = api.StatusFailed, fmt.Sprintf("The function failed with %T.", failure)
	}
	// What has been done must be reported, even if its output cannot be written or its caller has left.
	if result.Output, err = json.Marshal(output, jsontext.AllowInvalidUTF8(true)); err != nil {
		result.Output = leftOut(err.Error())
	}
	ended, err := c.Report(context.WithoutCancel(ctx), started.ID, result)
	if err != nil {
		return started, errors.Join(&UnreportedError{Action: started, Result: result, Err: err}, failure)
	}
	return ended, failure
}

// Begin is the first half of DoLocal: it submits, waits through any review, and starts the action. If the error is nil,
// run the tool and Report. Otherwise do not: the error is one of Do's, and [ErrNotRunByAgent] if Twokey runs the tool itself.
func (c *Client) Begin(ctx context.Context, submission api.Submission, options Options) (*api.Action, error) {
	key := keyFor(submission, options.IdempotencyKey)
	action, err := c.Submit(ctx, submission, key)
	if err != nil {
		return nil, err
	}
	id := action.ID
	// No other process can be following an action whose key was made for this one call.
	ownKey := key != strings.TrimSpace(options.IdempotencyKey)
	for {
		if action, err = c.awaitDecision(ctx, action, options); err != nil {
			return nil, &InterruptedError{ActionID: id, IdempotencyKey: key, Err: err}
		}
		switch {
		case action.RunBy != api.RunByAgent && action.PolicyVersion != "" && action.Status != api.StatusDenied:
			return action, fmt.Errorf("%w: %s is %s", ErrNotRunByAgent, id, action.Status)
		case action.Status == api.StatusSucceeded:
			return action, api.Problemf(api.ProblemAlreadyStarted, "%s", action.Message)
		case action.Done:
			return action, Outcome(action)
		}
		started, err := c.Start(ctx, id)
		if err == nil {
			return started, nil
		}
		if ownKey && errors.Is(err, api.ProblemAlreadyStarted) && errors.Is(err, ErrUnconfirmed) {
			// The lost answer was this call's, so nothing has run. Saying so frees the action's targets.
			action, err = c.Report(ctx, id, api.Result{Outcome: api.StatusFailed, Output: jsontext.Value(neverRun)})
		} else {
			action, err = c.afterRefusedStart(ctx, id, err)
		}
		if err != nil {
			return nil, &InterruptedError{ActionID: id, IdempotencyKey: key, Err: err}
		}
	}
}

const neverRun = `"It was not run: the answer to start it was lost."`

// awaitDecision returns the action once it has been approved or has ended, or as soon as it is known that Twokey runs it.
func (c *Client) awaitDecision(ctx context.Context, action *api.Action, options Options) (_ *api.Action, err error) {
	for action.Status == api.StatusSubmitted {
		if action, err = c.poll(ctx, action.ID, string(api.StatusPending)); err != nil {
			return nil, err
		}
	}
	if action.Status != api.StatusPending || action.RunBy != api.RunByAgent {
		return action, nil
	}
	if options.OnPending != nil {
		options.OnPending(action)
	}
	if err := c.answerQuestions(ctx, action, options.OnQuestion); err != nil {
		return nil, err
	}
	return c.WaitApproved(ctx, action.ID)
}

// afterRefusedStart returns the action afresh if it may yet be started, or has ended. Otherwise it returns the refusal.
func (c *Client) afterRefusedStart(ctx context.Context, id string, refusal error) (*api.Action, error) {
	switch api.ProblemCodeOf(refusal) {
	case api.ProblemNotApproved, api.ProblemNotRunByAgent:
	case api.ProblemNotReady:
		problem, _ := errors.AsType[*api.Problem](refusal)
		select {
		case <-time.After(max(problem.RetryAfter, firstBackOff)):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w, after: %w", ctx.Err(), refusal)
		}
	default:
		return nil, refusal
	}
	return c.Get(ctx, id)
}

// Start asks to run an approved action whose tool the agent runs itself. Run it only if the error is nil, which it is at most once.
func (c *Client) Start(ctx context.Context, id string) (*api.Action, error) {
	action, err := post[api.Action](ctx, c, actionPath(id)+"/start", struct{}{})
	if err == nil && (action.ID != id || action.Status != api.StatusRunning) {
		return nil, errors.New("the reply to a request to start is not the running action")
	}
	return action, err
}

// Report says how a started action ended. It outlasts an outage of up to WaitRetryFor. If the server
// refuses the output, as too large or otherwise, the outcome is reported with the reason in its place.
func (c *Client) Report(ctx context.Context, id string, result api.Result) (*api.Action, error) {
	patient := *c
	patient.RetryFor = c.WaitRetryFor
	// An output may have been cut in the middle of a character, which this replaces.
	result.Output = result.Output.Clone()
	if err := result.Output.Format(jsontext.AllowInvalidUTF8(true)); err != nil && len(result.Output) > 0 {
		result.Output = leftOut("It is not valid JSON.")
	}
	if len(result.Output) > maxOutput {
		result.Output = leftOut(fmt.Sprintf("It had %d bytes.", len(result.Output)))
	}
	action, err := post[api.Action](ctx, &patient, actionPath(id)+"/result", result)
	switch api.ProblemCodeOf(err) {
	case api.ProblemTooLarge, api.ProblemTooDeep, api.ProblemInvalidJSON:
		result.Output = leftOut(err.Error())
		return post[api.Action](ctx, &patient, actionPath(id)+"/result", result)
	}
	return action, err
}

// maxOutput leaves room for the rest of a result in the largest body that the server takes.
const maxOutput = 1<<20 - 1<<10

func leftOut(why string) jsontext.Value {
	text, _ := jsontext.AppendQuote(nil, "The output was left out. "+why)
	return text
}
