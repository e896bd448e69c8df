package demo

import (
	"context"
	"log/slog"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
)

const (
	codingRun  = "fix-session-expiry"
	codingTask = "Sessions never expire, and tokens are compared with ==. Fix both in src/auth.py, and note it in the changelog."

	changelog = "# Changelog\n\n## 1.4.0\n\n- Sign in with a session token.\n"
	authFile  = `"""Session tokens for the shop's back office."""

import secrets
import time

SESSIONS = {}


def sign_in(user):
    token = secrets.token_urlsafe(32)
    SESSIONS[user.id] = (token, time.time())
    return token


def sign_out(user):
    SESSIONS.pop(user.id, None)


def is_signed_in(user, token):
    if user.id not in SESSIONS:
        return False
    expected, _ = SESSIONS[user.id]
    return token == expected
`
)

var authFix = strings.NewReplacer(
	"SESSIONS = {}\n", "SESSIONS = {}\nMAX_AGE = 8 * 60 * 60\n",
	"    expected, _ = SESSIONS[user.id]\n    return token == expected\n", `    expected, started = SESSIONS[user.id]
    if time.time() - started > MAX_AGE:
        sign_out(user)
        return False
    return secrets.compare_digest(token, expected)
`)

// coder is a scripted agent with one task, in a private workspace.
type coder struct {
	twokey *client.Client
	log    *slog.Logger
}

// step is one call of the script.
type step struct {
	tool, reason string
	arguments    map[string]string
}

func write(path, content, reason string) step {
	return step{"write_file", reason, map[string]string{"path": path, "content": content}}
}

// run leaves a change and a command waiting for review. Once the change is made
// it proposes another, which runs unasked if the reviewer gave a grant.
func (c *coder) run(ctx context.Context) error {
	if _, err := c.twokey.OpenRun(ctx, api.RunRequest{Name: codingRun, Task: codingTask}); err != nil {
		return err
	}
	if _, err := c.twokey.ReportUsage(ctx, codingRun, api.Usage{Tokens: 48_200, Cost: 0.31}); err != nil {
		return err
	}
	for _, setUp := range []step{
		write("src/auth.py", authFile, "Check out the project."),
		write("CHANGELOG.md", changelog, "Check out the project."),
		{"read_file", "See how sessions are checked.", map[string]string{"path": "src/auth.py"}},
	} {
		if _, err := c.take(ctx, setUp); err != nil {
			return err
		}
	}
	fix, err := c.take(ctx, write("src/auth.py", authFix.Replace(authFile), "Sessions now end after eight hours, and tokens are compared in constant time."))
	if err != nil {
		return err
	}
	command, err := c.take(ctx, step{"run_shell", "Count the lines, for the summary of my change.", map[string]string{"command": "wc -l src/auth.py CHANGELOG.md"}})
	if err != nil {
		return err
	}
	if command.Status == api.StatusDenied {
		c.log.Warn("the demo has no command to review", "cause", command.Message)
	}
	if fix, err = c.twokey.Wait(ctx, fix.ID); err != nil || fix.Status != api.StatusSucceeded {
		return err
	}
	noted := strings.Replace(changelog, "## 1.4.0", "## 1.4.1\n\n- Sessions expire after eight hours.\n\n## 1.4.0", 1)
	_, err = c.take(ctx, write("CHANGELOG.md", noted, "Note the fix in the changelog."))
	return err
}

// take returns the step's action once it is done or waits for review.
func (c *coder) take(ctx context.Context, s step) (*api.Action, error) {
	action, err := c.twokey.Submit(ctx, api.Submission{Tool: s.tool, Arguments: canon.Marshal(s.arguments), Reason: s.reason, Run: codingRun}, "")
	if err != nil {
		return nil, err
	}
	return c.twokey.WaitParked(ctx, action.ID)
}
