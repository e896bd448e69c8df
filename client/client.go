// Package client calls Twokey's REST API. A refused request is returned as an *api.Problem.
package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
)

// longPoll is how many seconds one request waits, which is under most proxies' idle limit.
const longPoll = "25"

// Client acts as one agent or person.
type Client struct {
	// HTTP is used for every request. Nil means http.DefaultClient.
	HTTP *http.Client

	baseURL, credential string
}

// New returns a client that signs in with an agent's key or a person's token.
func New(baseURL, credential string) *Client {
	return &Client{baseURL: strings.TrimRight(baseURL, "/"), credential: credential}
}

// Submit proposes a tool call. Repeating an idempotency key returns the first action; an empty one is never a repeat.
func (c *Client) Submit(ctx context.Context, submission api.Submission, idempotencyKey string) (*api.Action, error) {
	header := http.Header{}
	if idempotencyKey != "" {
		header.Set("Idempotency-Key", idempotencyKey)
	}
	return post[api.Action](ctx, c, "/v1/actions", header, submission)
}

// Get returns an action as it stands.
func (c *Client) Get(ctx context.Context, id string) (*api.Action, error) {
	return get[api.Action](ctx, c, actionPath(id), nil)
}

// Wait returns the action once it is done.
func (c *Client) Wait(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, "done")
}

// WaitParked returns the action once it waits for a person, or is done.
func (c *Client) WaitParked(ctx context.Context, id string) (*api.Action, error) {
	return c.wait(ctx, id, string(api.StatusPending))
}

func (c *Client) wait(ctx context.Context, id, until string) (*api.Action, error) {
	for {
		action, err := get[api.Action](ctx, c, actionPath(id), url.Values{"wait": {longPoll}, "until": {until}})
		if err != nil || action.Done || string(action.Status) == until {
			return action, err
		}
	}
}

// ListOptions selects a page of actions. Its zero value is the first page of all of them.
type ListOptions struct {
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
	return post[api.Action](ctx, c, actionPath(id)+"/votes", nil, ballot)
}

// Withdraw takes back the caller's approval, until the action runs.
func (c *Client) Withdraw(ctx context.Context, id string) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/withdraw", nil, struct{}{})
}

// Edit changes editable arguments, which starts a new revision. Use WaitParked for its review digest.
func (c *Client) Edit(ctx context.Context, id string, edit api.Edit) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/edit", nil, edit)
}

// Cancel calls off an action that has not begun to run.
func (c *Client) Cancel(ctx context.Context, id string) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/cancel", nil, struct{}{})
}

// Resolve settles an unknown outcome.
func (c *Client) Resolve(ctx context.Context, id string, resolution api.Resolution) (*api.Action, error) {
	return post[api.Action](ctx, c, actionPath(id)+"/resolve", nil, resolution)
}

// Tools returns what the agent may propose.
func (c *Client) Tools(ctx context.Context) ([]api.Tool, error) {
	page, err := get[api.Page[api.Tool]](ctx, c, "/v1/tools", nil)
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

func get[Reply any](ctx context.Context, c *Client, path string, query url.Values) (*Reply, error) {
	return send[Reply](ctx, c, http.MethodGet, path+"?"+query.Encode(), nil, nil)
}

func post[Reply, Body any](ctx context.Context, c *Client, path string, header http.Header, body Body) (*Reply, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return send[Reply](ctx, c, http.MethodPost, path, header, text)
}

func send[Reply any](ctx context.Context, c *Client, method, path string, header http.Header, body []byte) (*Reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.baseURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("Authorization", "Bearer "+c.credential)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	if response.StatusCode >= http.StatusMultipleChoices {
		problem := &api.Problem{}
		if json.UnmarshalRead(response.Body, problem) != nil || problem.Code == "" {
			problem = &api.Problem{Status: response.StatusCode, Detail: "the server answered " + response.Status}
		}
		return nil, problem
	}
	reply := new(Reply)
	if err := json.UnmarshalRead(response.Body, reply); err != nil {
		return nil, fmt.Errorf("read the reply to %s %s: %w", method, request.URL.Path, err)
	}
	return reply, nil
}
