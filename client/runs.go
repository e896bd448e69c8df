package client

import (
	"context"
	"net/url"

	"github.com/twokey/twokey/api"
)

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
