// Package client calls Twokey's REST API. An agent needs only [Client.Do] or [Client.ToolResult].
//
// A refused request is an *api.Problem, which errors.Is matches by its code. A request that is safe to repeat is
// retried after a transport error, 429, 502, 503 or 504. The methods that are not say so.
package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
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
	return c.wait(ctx, id, "done")
}

// WaitParked returns the action once it waits for a person, or is done.
func (c *Client) WaitParked(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, string(api.StatusPending))
}

func (c *Client) wait(ctx context.Context, id, until string) (*api.Action, error) {
	poll := request{method: http.MethodGet, path: actionPath(id) + "?wait=" + longPoll + "&until=" + until, retryFor: c.WaitRetryFor}
	for {
		action, err := send[api.Action](ctx, c, poll)
		if err != nil || action.Done || string(action.Status) == until {
			return action, err
		}
	}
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

// Cancel calls off an action that has not begun to run.
func (c *Client) Cancel(ctx context.Context, id string) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/cancel", struct{}{})
}

// Resolve settles an unknown outcome. It is retried only after a 429: the repeat of one that worked would be refused.
func (c *Client) Resolve(ctx context.Context, id string, resolution api.Resolution) (*api.Action, error) {
	return postOnce[api.Action](ctx, c, actionPath(id)+"/resolve", resolution)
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

func actionPath(id string) string { return "/v1/actions/" + url.PathEscape(id) }
