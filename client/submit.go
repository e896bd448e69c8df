package client

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/toolcall"
)

// Options adjusts [Client.Do] and [Client.ToolResult]. Its zero value is fine.
type Options struct {
	// IdempotencyKey makes the call safe to repeat after this process dies. See [Client.Submit].
	IdempotencyKey string
	// OnPending is called once if the action has to wait for people. Show them its ReviewURL.
	OnPending func(*api.Action)
}

// Submit proposes a tool call, and does not wait. Repeating an idempotency key returns the first action.
// With an empty key, a ToolCall's own id marks a repeat, and any other submission gets a new key for its retries.
// Only a key of your own says that a second, identical payment is meant.
//
// The error is an [*InterruptedError] if the action may exist.
func (c *Client) Submit(ctx context.Context, submission api.Submission, idempotencyKey string) (*api.Action, error) {
	key := keyFor(submission, idempotencyKey)
	action, err := sendBody[api.Action](ctx, c, request{path: "/v1/actions", idempotencyKey: key}, submission)
	if errors.Is(err, ErrUnconfirmed) {
		err = &InterruptedError{IdempotencyKey: key, Err: err}
	}
	return action, err
}

func keyFor(submission api.Submission, given string) string {
	if call, err := toolcall.Parse(submission.ToolCall); given != "" || (err == nil && call.ID != "") {
		return given
	}
	return api.AutoKeyPrefix + rand.Text()
}

// Do submits a tool call and waits, through any review, until it is done. The error is nil only if it succeeded.
// It is an [*UnsuccessfulError] or an [*UnknownOutcomeError] if it ended otherwise, and an [*InterruptedError] if
// it may still run: ending ctx does not cancel it. With any other error there is no action.
func (c *Client) Do(ctx context.Context, submission api.Submission, options Options) (*api.Action, error) {
	key := keyFor(submission, options.IdempotencyKey)
	submitted, err := c.Submit(ctx, submission, key)
	if err != nil {
		return nil, err
	}
	action := submitted
	if !action.Done && options.OnPending != nil {
		if action, err = c.WaitParked(ctx, submitted.ID); err == nil && !action.Done {
			options.OnPending(action)
		}
	}
	if err == nil && !action.Done {
		action, err = c.Wait(ctx, submitted.ID)
	}
	if err != nil {
		return nil, &InterruptedError{ActionID: submitted.ID, IdempotencyKey: key, Err: err}
	}
	return action, Outcome(action)
}

// ToolResult is Do for a submission with a model's raw ToolCall. It returns the message to append to the conversation.
// A refusal, a failure and arguments that are not JSON are results for the model to read, and no errors.
// An [*UnknownOutcomeError] comes with a result too, for a caller that chooses to go on.
func (c *Client) ToolResult(ctx context.Context, submission api.Submission, options Options) (jsontext.Value, error) {
	call, err := toolcall.Parse(submission.ToolCall)
	if err != nil {
		return nil, err
	}
	action, err := c.Do(ctx, submission, options)
	if _, unsuccessful := errors.AsType[*UnsuccessfulError](err); unsuccessful {
		err = nil
	}
	switch {
	case action != nil:
		return action.ToolResult, err
	case errors.Is(err, api.ProblemInvalidArguments), errors.Is(err, api.ProblemTooDeep):
		return toolcall.Result(api.Action{
			Status: api.StatusDenied, Done: true, CallFormat: call.Format, CallID: call.ID,
			Message: err.Error() + " Nothing was executed. Correct the arguments and try again.",
		}), nil
	}
	return nil, err
}
