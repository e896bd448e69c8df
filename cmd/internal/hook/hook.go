// Package hook gates the tools of an agent's host. It imports little beyond the client, so that twokey-hook starts quickly.
package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/program"
)

// Claude Code lets a call through when its hook runs out of time, or exits with any status but 0 or this one.
const blockingStatus = 2

const (
	// defaultWait and grace together stay under the 600 seconds that Claude Code gives a hook by default.
	defaultWait = 9 * time.Minute
	// grace is for cancelling an action, or reporting a result.
	grace = 20 * time.Second
	// maxInput bounds what is read. A tool's response can be far larger than anything that is sent on.
	maxInput = 64 << 20
)

// Main runs a program that holds [Command]. Any error blocks the call, even a mistake in the flags.
func Main(root *cli.Command) { program.MainFailingWith(blockingStatus, root) }

// Command has a command for each host.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "hook",
		Usage: "gate the tools of an agent's host, through its hooks",
		Commands: []*cli.Command{{
			Name:        "claude-code",
			Usage:       "ask Twokey before each tool call of Claude Code, and report its result",
			Description: "Set TWOKEY_URL, and TWOKEY_KEY to an agent's key. Any error blocks the call.",
			Flags: []cli.Flag{
				&cli.BoolFlag{Name: "settings", Usage: "print what to paste into Claude Code's settings.json"},
				&cli.DurationFlag{Name: "wait", Value: defaultWait, Usage: "how `long` to wait for a review, before the call is cancelled and blocked"},
			},
			Action: run,
		}},
	}
}

func run(ctx context.Context, command *cli.Command) error {
	wait := command.Duration("wait")
	if wait <= 0 {
		return errors.New("--wait must be more than zero")
	}
	if command.Bool("settings") {
		return json.MarshalWrite(os.Stdout, settings(command.FullName(), wait), json.Deterministic(true), jsontext.WithIndent("  "))
	}
	// Whatever hangs, even the read of standard input, the hook must end before its host gives up on it.
	watchdog := time.AfterFunc(wait+grace+time.Second, func() {
		fmt.Fprintln(os.Stderr, "twokey: the hook ran out of time, so the call is blocked")
		os.Exit(blockingStatus)
	})
	defer watchdog.Stop()
	event, err := readEvent(os.Stdin)
	if err != nil {
		return err
	}
	for _, name := range []string{"TWOKEY_URL", "TWOKEY_KEY"} {
		if os.Getenv(name) == "" {
			return fmt.Errorf("%s is not set, so no tool can be used", name)
		}
	}
	twokey := client.New(os.Getenv("TWOKEY_URL"), os.Getenv("TWOKEY_KEY"))
	switch event.Name {
	case "PreToolUse":
		return event.ask(ctx, twokey, wait)
	case "PostToolUse":
		return event.report(ctx, twokey, api.Result{Outcome: api.StatusSucceeded, Output: event.Response})
	case "PostToolUseFailure":
		return event.report(ctx, twokey, api.Result{Outcome: api.StatusFailed, Output: event.Error})
	}
	return fmt.Errorf("this hook does not take the event %q; see `%s --settings`", event.Name, command.FullName())
}

// settings has the shell block the call too if the program is missing or killed.
func settings(line string, wait time.Duration) any {
	if wait != defaultWait {
		line += " --wait " + wait.String()
	}
	everyTool := []any{map[string]any{"matcher": "*", "hooks": []any{map[string]any{
		"type": "command", "command": line + " || exit " + strconv.Itoa(blockingStatus),
		"timeout": int((wait + 3*grace).Seconds()), "onFailure": "block",
	}}}}
	return map[string]any{"hooks": map[string]any{"PreToolUse": everyTool, "PostToolUse": everyTool, "PostToolUseFailure": everyTool}}
}

// toolEvent is what Claude Code says of a tool call.
type toolEvent struct {
	Name     string         `json:"hook_event_name"`
	Session  string         `json:"session_id"`
	CallID   string         `json:"tool_use_id"`
	Tool     string         `json:"tool_name"`
	Input    jsontext.Value `json:"tool_input"`
	Response jsontext.Value `json:"tool_response"`
	Error    jsontext.Value `json:"error"`
}

func readEvent(input io.Reader) (event toolEvent, err error) {
	// A response may have been cut in the middle of a character. The server is strict about the arguments.
	if err := json.UnmarshalRead(io.LimitReader(input, maxInput), &event, jsontext.AllowInvalidUTF8(true)); err != nil {
		return event, fmt.Errorf("the hook's input is not one JSON object of at most 64 MiB: %w", err)
	}
	if event.Session == "" || event.CallID == "" || event.Tool == "" {
		return event, errors.New("the hook's input lacks session_id, tool_use_id or tool_name")
	}
	return event, nil
}

// ask returns nil only if the action has started.
func (e toolEvent) ask(ctx context.Context, twokey *client.Client, wait time.Duration) error {
	if err := canon.Check(e.Input, canon.MaxDepth); err != nil {
		return fmt.Errorf("the call's input cannot be reviewed: %w", err)
	}
	patience, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	call := canon.Marshal(map[string]any{"type": "tool_use", "id": e.CallID, "name": e.Tool, "input": e.Input})
	action, err := twokey.Begin(patience, api.Submission{ToolCall: call, Run: e.Session}, client.Options{})
	switch interrupted, wasInterrupted := errors.AsType[*client.InterruptedError](err); {
	case err == nil:
		return json.MarshalWrite(os.Stdout, answerFor(action))
	case errors.Is(err, client.ErrNotRunByAgent):
		return errors.Join(fmt.Errorf("the policy must give %s `run_by: agent`: %w", e.Tool, err), callOff(ctx, twokey, action.ID))
	case wasInterrupted && interrupted.ActionID != "":
		if errors.Is(err, context.DeadlineExceeded) {
			interrupted.Err = fmt.Errorf("it could not start within %s, as happens if no one reviews it in time", wait)
		}
		return errors.Join(fmt.Errorf("the call was not run: %w", interrupted.Err), callOff(ctx, twokey, interrupted.ActionID))
	case action != nil:
		return errors.New(action.Message)
	}
	return fmt.Errorf("the call was not run, since Twokey could not be asked: %w", err)
}

// answerFor skips the user's own prompt only for a call that a person has approved. Any other is left to the host's permissions.
func answerFor(action *api.Action) any {
	if action.Approvals.Given == 0 {
		return struct{}{}
	}
	answer := map[string]any{"hookEventName": "PreToolUse", "permissionDecision": "allow", "permissionDecisionReason": "Approved at " + action.ReviewURL}
	if action.OriginalArguments != nil {
		answer["updatedInput"] = action.Arguments
		answer["additionalContext"] = "A reviewer changed this call's input to " + string(action.Arguments)
	}
	return map[string]any{"hookSpecificOutput": answer}
}

// callOff cancels an action that no one waits for any more, so that no one is asked to review it.
func callOff(ctx context.Context, twokey *client.Client, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if _, err := twokey.Cancel(ctx, id); err != nil {
		return fmt.Errorf("%s could not be cancelled: %w", id, err)
	}
	return fmt.Errorf("%s was cancelled", id)
}

// report tells Twokey how a call ended. What it cannot vouch for, it leaves to become unknown.
func (e toolEvent) report(ctx context.Context, twokey *client.Client, result api.Result) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	failed := result.Outcome == api.StatusFailed
	action, err := e.find(ctx, twokey, api.StatusRunning+","+api.StatusUnknown)
	if action == nil && err == nil && !failed {
		action, err = e.find(ctx, twokey, "") // If it ran though it was refused, people must hear of that.
	}
	switch {
	case err != nil:
		return fmt.Errorf("the call has ended, but its result could not be reported: %w", err)
	case action == nil && failed:
		return nil // It was blocked, or failed before it could be asked about.
	case action == nil:
		return errors.New("the call has run, but Twokey has no started action for it; check that the PreToolUse hook is set up")
	case failed && action.MustReport:
		return fmt.Errorf("the call may have taken effect before it failed, so do not make it again until a person has checked %s", action.ReviewURL)
	case action.Done && action.Status != api.StatusUnknown, e.ranWith(action.Arguments):
	case action.MustReport || action.Approvals.Given > 0:
		return fmt.Errorf("the call has run with other input than was approved, so a person must check %s", action.ReviewURL)
	default:
		// The user or another hook has changed it, which is theirs to do.
		both := map[string]jsontext.Value{"changed_input": e.Input, "output": result.Output}
		if result.Output, err = json.Marshal(both, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)); err != nil {
			return err
		}
	}
	_, err = twokey.Report(ctx, action.ID, result)
	return err
}

// find looks the action up by its call's id, since each event comes to a process of its own. It returns nil if there is none.
func (e toolEvent) find(ctx context.Context, twokey *client.Client, statuses api.Status) (*api.Action, error) {
	options := client.ListOptions{Run: e.Session, Status: statuses}
	for {
		page, err := twokey.List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, action := range page.Items {
			if action.CallID == e.CallID && action.Tool == e.Tool {
				return &action, nil
			}
		}
		if page.NextCursor == nil {
			return nil, nil
		}
		options.Cursor = *page.NextCursor
	}
}

// ranWith reports whether the call had each of the arguments. A host adds fields of its own, such as a user's answers.
func (e toolEvent) ranWith(arguments jsontext.Value) bool {
	var approved, ran map[string]jsontext.Value
	input, err := canon.Parse(e.Input)
	if err != nil || json.Unmarshal(input, &ran) != nil || json.Unmarshal(arguments, &approved) != nil {
		return false
	}
	for name, value := range approved {
		if !bytes.Equal(ran[name], canon.Marshal(value)) {
			return false
		}
	}
	return true
}
