// Package client calls Twokey's REST API. An agent needs only [Client.Do] or [Client.ToolResult],
// and [Client.DoLocal] for a tool that it runs itself.
//
// A refused request is an *api.Problem, which errors.Is matches by its code. A request that is safe to repeat is
// retried after a transport error, 429, 502, 503 or 504. The methods that are not say so.
package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/toolcall"
)

// longPoll is how many seconds one request waits, which is under most proxies' idle limit.
const longPoll = "25"

// Client acts as one agent or person. Once its fields are set, it is safe for concurrent use.
type Client struct {
	// HTTP is used for every request, but follows no redirect. Nil means http.DefaultClient.
	HTTP *http.Client
	// RetryFor is how long after its first failure a request may be sent again. New sets 5 seconds, and zero means never.
	RetryFor time.Duration
	// WaitRetryFor is RetryFor while waiting for an action, which should outlast a restart. New sets 5 minutes.
	WaitRetryFor time.Duration

	baseURL, credential string
}

// New returns a client that signs in with an agent's key or a person's token.
func New(baseURL, credential string) *Client {
	return &Client{
		RetryFor: 5 * time.Second, WaitRetryFor: 5 * time.Minute,
		baseURL: strings.TrimRight(baseURL, "/"), credential: strings.TrimSpace(credential),
	}
}

// Get returns an action as it stands.
func (c *Client) Get(ctx context.Context, id string) (*api.Action, error) {
	return get[api.Action](ctx, c, actionPath(id), nil)
}

// Wait returns the action once it is done, however it ended. It outlasts an outage of up to WaitRetryFor.
func (c *Client) Wait(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, "done", func(*api.Action) bool { return false })
}

// WaitParked returns the action once it waits for a person or for its agent to start it, or is done.
func (c *Client) WaitParked(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, "pending", func(action *api.Action) bool { return action.Status == api.StatusPending || awaitsStart(action) })
}

// WaitApproved returns the action once it has been approved, or is done.
func (c *Client) WaitApproved(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, "approved", func(action *api.Action) bool {
		return action.Status == api.StatusApproved || action.Status == api.StatusRunning
	})
}

func awaitsStart(action *api.Action) bool {
	return action.RunBy == api.RunByAgent && action.Status == api.StatusApproved
}

func (c *Client) wait(ctx context.Context, id, until string, reached func(*api.Action) bool) (*api.Action, error) {
	for {
		action, err := c.poll(ctx, id, until)
		if err != nil || action.Done || reached(action) {
			return action, err
		}
	}
}

func (c *Client) poll(ctx context.Context, id, until string) (*api.Action, error) {
	path := actionPath(id) + "?wait=" + longPoll + "&until=" + until
	return send[api.Action](ctx, c, request{method: http.MethodGet, path: path, retryFor: c.WaitRetryFor})
}

// ListOptions selects a page of actions. Its zero value is the first page of all of them.
type ListOptions struct {
	// Status may list several, with commas.
	Status api.Status
	// Run is a run's id, or for an agent its name.
	Run    string
	Cursor string
	Limit  int
}

// List returns a page of the actions that the caller may see, newest first.
func (c *Client) List(ctx context.Context, options ListOptions) (*api.Page[api.Action], error) {
	query := url.Values{"status": {string(options.Status)}, "run": {options.Run}, "cursor": {options.Cursor}}
	if options.Limit != 0 {
		query.Set("limit", strconv.Itoa(options.Limit))
	}
	return get[api.Page[api.Action]](ctx, c, "/v1/actions", query)
}

// Vote approves or rejects an action.
func (c *Client) Vote(ctx context.Context, id string, ballot api.Ballot) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/votes", ballot)
}

// Withdraw takes back the caller's approval, until the action runs. It is retried only after a 429: a repeat could take back a newer approval.
func (c *Client) Withdraw(ctx context.Context, id string) (*api.Action, error) {
	return postOnce[api.Action](ctx, c, actionPath(id)+"/withdraw", struct{}{})
}

// Edit changes editable arguments, which starts a new revision. Use WaitParked for its review digest.
// It is retried only after a 429: the repeat of an edit that worked would be refused.
func (c *Client) Edit(ctx context.Context, id string, edit api.Edit) (*api.Action, error) {
	return postOnce[api.Action](ctx, c, actionPath(id)+"/edit", edit)
}

// AddNote adds a person's note or question, or an agent's answer.
func (c *Client) AddNote(ctx context.Context, id string, note api.NewNote) (*api.Action, error) {
	return sendBody[api.Action](ctx, c, request{path: actionPath(id) + "/notes", idempotencyKey: api.AutoKeyPrefix + rand.Text()}, note)
}

// Notes returns what was said about an action, oldest first. An agent gets only the questions and its answers.
func (c *Client) Notes(ctx context.Context, id string) ([]api.Note, error) {
	page, err := get[api.Page[api.Note]](ctx, c, actionPath(id)+"/notes", nil)
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}

// Cancel calls off an action that has not begun to run.
func (c *Client) Cancel(ctx context.Context, id string) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/cancel", struct{}{})
}

// Resolve settles an unknown outcome. It is retried only after a 429: the repeat of one that worked would be refused.
func (c *Client) Resolve(ctx context.Context, id string, resolution api.Resolution) (*api.Action, error) {
	return postOnce[api.Action](ctx, c, actionPath(id)+"/resolve", resolution)
}

// ProposePolicy asks, as an admin, that a policy be published. A repeat gets the same action while that waits for a decision.
func (c *Client) ProposePolicy(ctx context.Context, proposal api.PolicyProposal) (*api.ProposedPolicy, error) {
	return post[api.ProposedPolicy](ctx, c, "/v1/policy/proposals", proposal)
}

// Tools returns what the agent may propose.
func (c *Client) Tools(ctx context.Context) ([]api.Tool, error) {
	page, err := get[api.Page[api.Tool]](ctx, c, "/v1/tools", nil)
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}

// ToolDefinitions returns the agent's tools in a vendor's shape, to give to a model. A run, if one is named, can narrow them.
func (c *Client) ToolDefinitions(ctx context.Context, format api.Format, run string) ([]jsontext.Value, error) {
	page, err := get[api.Page[jsontext.Value]](ctx, c, "/v1/tools", url.Values{"format": {string(format)}, "run": {run}})
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}

// Events returns a page of the audit log, oldest first. An empty action id selects every event.
func (c *Client) Events(ctx context.Context, actionID, cursor string) (*api.Page[api.Event], error) {
	return get[api.Page[api.Event]](ctx, c, "/v1/audit/events", url.Values{"action": {actionID}, "cursor": {cursor}})
}

// FollowOptions say how to follow the audit log.
type FollowOptions struct {
	// Cursor is the NextCursor of the page before, or empty to start at the first event.
	Cursor string
	// Wait holds the reply for some seconds while there is no event.
	Wait bool
	// Payloads includes arguments, targets, comments and answers.
	Payloads bool
}

// FollowEvents returns the next events of the audit log, each exactly once. The page may be empty, and always has a
// NextCursor. If the log was restored or cut since that was given, the error is [api.ProblemLogChanged].
func (c *Client) FollowEvents(ctx context.Context, options FollowOptions) (*api.Page[api.Event], error) {
	query := url.Values{"follow": {"true"}, "limit": {"200"}, "cursor": {options.Cursor}, "payloads": {strconv.FormatBool(options.Payloads)}}
	if options.Wait {
		query.Set("wait", longPoll)
	}
	return get[api.Page[api.Event]](ctx, c, "/v1/audit/events", query)
}

func actionPath(id string) string { return "/v1/actions/" + url.PathEscape(id) }

// OpenRun starts a run, which may narrow the agent's profile. Repeating the request under one name returns the first run.
// With no name it is retried only after a 429: a repeat would open a second run.
func (c *Client) OpenRun(ctx context.Context, run api.RunRequest) (*api.Run, error) {
	if run.Name == "" {
		return postOnce[api.Run](ctx, c, "/v1/runs", run)
	}
	return post[api.Run](ctx, c, "/v1/runs", run)
}

// Run returns a run as it stands.
func (c *Client) Run(ctx context.Context, id string) (*api.Run, error) {
	return get[api.Run](ctx, c, runPath(id), nil)
}

// ReportUsage gives the run's totals of tokens and cost so far.
func (c *Client) ReportUsage(ctx context.Context, id string, usage api.Usage) (*api.Run, error) {
	return post[api.Run](ctx, c, runPath(id)+"/usage", usage)
}

// StopRun cancels what the run has waiting, and refuses what follows.
func (c *Client) StopRun(ctx context.Context, id, reason string) (*api.Run, error) {
	return post[api.Run](ctx, c, runPath(id)+"/stop", api.Stop{Reason: reason})
}

// RevokeGrant ends one of the run's grants.
func (c *Client) RevokeGrant(ctx context.Context, runID, grantID string) (*api.Run, error) {
	return post[api.Run](ctx, c, runPath(runID)+"/grants/"+url.PathEscape(grantID)+"/revoke", struct{}{})
}

// Screen holds a text against the policy's input screen.
func (c *Client) Screen(ctx context.Context, text string) (*api.Screening, error) {
	return post[api.Screening](ctx, c, "/v1/screen", api.ScreenRequest{Text: &text})
}

func runPath(id string) string { return "/v1/runs/" + url.PathEscape(id) }

// Options adjusts [Client.Do] and [Client.ToolResult]. Its zero value is fine.
type Options struct {
	// IdempotencyKey makes the call safe to repeat after this process dies. See [Client.Submit].
	IdempotencyKey string
	// OnPending is called once if the action has to wait for people. Show them its ReviewURL.
	OnPending func(*api.Action)
	// OnQuestion is called once for each question that a reviewer asks meanwhile. It returns the answer, or "" to give none.
	// If it fails, or its answer is refused, the wait ends with an [*InterruptedError].
	OnQuestion Answerer
}

// Submit proposes a tool call, and does not wait. Repeating an idempotency key returns the first action.
// With an empty key, a ToolCall's own id marks a repeat, and any other submission gets a new key for its retries.
// Only a key of your own says that a second, identical payment is meant.
//
// The error is an [*InterruptedError] if the action may exist.
func (c *Client) Submit(ctx context.Context, submission api.Submission, idempotencyKey string) (*api.Action, error) {
	key := keyFor(submission, idempotencyKey)
	action, err := sendBody[api.Action](ctx, c, request{path: "/v1/actions", idempotencyKey: key}, submission)
	if err == nil && action.ID == "" {
		action, err = nil, fmt.Errorf("the reply to a submission is no action (%w)", ErrUnconfirmed)
	}
	if errors.Is(err, ErrUnconfirmed) {
		err = &InterruptedError{IdempotencyKey: key, Err: err}
	}
	return action, err
}

func keyFor(submission api.Submission, given string) string {
	given = strings.TrimSpace(given) // As HTTP does, so that a blank key would be none, and a retry a second action.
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
	if !action.Done {
		action, err = c.WaitParked(ctx, submitted.ID)
	}
	switch {
	case err != nil || action.Done:
	case action.RunBy == api.RunByAgent:
		_, err = c.Cancel(ctx, action.ID) // No one would start it.
		return nil, errors.Join(fmt.Errorf("%w; use DoLocal for %s", ErrRunByAgent, action.Tool), err)
	default:
		if options.OnPending != nil {
			options.OnPending(action)
		}
		if err = c.answerQuestions(ctx, action, options.OnQuestion); err == nil {
			action, err = c.Wait(ctx, submitted.ID)
		}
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
	if action != nil {
		return action.ToolResult, err
	}
	if refusal := call.Refusal(err); refusal != nil {
		return refusal, nil
	}
	return nil, err
}
