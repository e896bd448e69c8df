package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
)

func (o *operator) policyExplainCommand() *cli.Command {
	return &cli.Command{
		Name:                      "explain",
		Usage:                     "show which rules match a stored action, or a call that the flags describe, and why",
		ArgsUsage:                 "[ACTION_ID]",
		DisableSliceFlagSeparator: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "profile", Usage: "the profile's `name`"},
			&cli.StringFlag{Name: "tool", Usage: "the tool's `name`"},
			&cli.StringFlag{Name: "arguments", Value: "{}", Usage: "a `JSON` object, or @FILE"},
			&cli.StringSliceFlag{Name: "target", Usage: "a target's document, as `NAME=JSON`, NAME=@FILE or NAME=" + policy.NotFound},
			&cli.StringSliceFlag{Name: "hook", Usage: "a hook's answer, as `RULE=DECISION` or RULE=JSON"},
			&cli.StringSliceFlag{Name: "earlier", Usage: "an over rule's total before this call, as `RULE=NUMBER`"},
			&cli.StringFlag{Name: "agent", Usage: "the agent's `name`"},
			&cli.StringFlag{Name: "run", Usage: "the run's `name`"},
			&cli.StringFlag{Name: "task", Usage: "the run's task, as `text`"},
			&cli.StringFlag{Name: "on-behalf-of", Usage: "the `person` whom the agent acts for"},
			&cli.StringFlag{Name: "reason", Usage: "the agent's reason, as `text`"},
			&cli.BoolFlag{Name: "untrusted", Usage: "the run has read untrusted content"},
		},
		Action: o.explain,
	}
}

func (o *operator) explain(ctx context.Context, command *cli.Command) error {
	loaded, err := loadFile(os.Stderr, o.Config, policy.Load)
	if err != nil {
		return err
	}
	if !command.Args().Present() {
		return explainCall(ctx, loaded, command)
	}
	for _, flag := range command.Flags {
		if flag.IsSet() {
			return fmt.Errorf("a stored action is explained as it was, so --%s does not apply", flag.Names()[0])
		}
	}
	return o.withCore(func(ctx context.Context, core *app.Core, _ *cli.Command) error {
		return o.explainStored(ctx, core, loaded, command.Args().First())
	})(ctx, command)
}

func (o *operator) explainStored(ctx context.Context, core *app.Core, loaded *policy.Policy, id string) error {
	history, action, err := core.Admin.ReplayUpTo(ctx, loaded, id)
	if err != nil {
		return err
	}
	say("%s: %s by %s, now %s.", id, action.Proposal.Tool, action.Proposal.Agent, action.Status)
	switch {
	case action.Gap != "":
		say("There is no verdict to compare with: %s.", gapWords[action.Gap])
	case action.PolicyVersion == loaded.Version:
		say("At the time, this same policy said %s.", action.Decision)
	default:
		say("At the time, another policy said %s (%s). Below is what %s says.", action.Decision, action.PolicyVersion, o.Config)
	}
	if action.Edited {
		say("Reviewers edited it. This is the call as the agent made it.")
	}
	say("")
	err = printExplanation(history.Explain(ctx, action))
	switch unread, ok := errors.AsType[*policy.UnavailableError](err); {
	case ok && unread.Rule != "":
		return fmt.Errorf("the answer of the hook of %s is not stored; describe the call with flags, and give it as --hook", unread.Rule)
	case ok:
		return fmt.Errorf("the target %s is not stored as this policy reads it; describe the call with flags instead", unread.Target)
	}
	return err
}

func explainCall(ctx context.Context, loaded *policy.Policy, command *cli.Command) error {
	call := policy.Proposal{
		Profile: command.String("profile"), Tool: command.String("tool"), Agent: command.String("agent"),
		Run: command.String("run"), Task: command.String("task"), Reason: command.String("reason"),
		OnBehalfOf: policy.Requester(command.String("on-behalf-of")), Untrusted: command.Bool("untrusted"),
	}
	if call.Profile == "" || call.Tool == "" {
		return errors.New("give an action's id, or --profile and --tool")
	}
	loaded, err := loaded.Supposing(call.Tool)
	if err != nil {
		return err
	}
	if call.Arguments, err = document(command.String("arguments")); err != nil {
		return fmt.Errorf("--arguments: %w", err)
	}
	if call.Arguments.Kind() != jsontext.KindBeginObject {
		return errors.New("--arguments must be a JSON object")
	}
	targets, badTarget := named(command, "target", document)
	hooks, badHook := named(command, "hook", document)
	earlier, badTotal := named(command, "earlier", total)
	fixtures := policy.Fixtures{Targets: targets, Hooks: hooks, Earlier: earlier}
	if err := cmp.Or(badTarget, badHook, badTotal, loaded.CheckFixtures(call.Tool, fixtures)); err != nil {
		return err
	}
	hide := mask.New(loaded.Handling(call.Tool).Sensitive, call.Arguments)
	return printExplanation(loaded.Explain(ctx, call, fixtures, loaded.Totals(fixtures), hide))
}

// named reads a flag that is repeated as NAME=VALUE.
func named[Value any](command *cli.Command, flag string, parse func(string) (Value, error)) (map[string]Value, error) {
	values := map[string]Value{}
	for _, pair := range command.StringSlice(flag) {
		name, text, ok := strings.Cut(pair, "=")
		if _, twice := values[name]; twice || !ok {
			return nil, fmt.Errorf("--%s takes NAME=VALUE, and each name once", flag)
		}
		var err error
		if values[name], err = parse(text); err != nil {
			return nil, fmt.Errorf("--%s %s: %w", flag, name, err)
		}
	}
	return values, nil
}

// document reads JSON, @FILE, or one of the words that fixtures use.
func document(text string) (jsontext.Value, error) {
	switch text {
	case policy.NotFound, "allow", "ask", "deny":
		return canon.Marshal(text), nil
	}
	file, isFile := strings.CutPrefix(text, "@")
	if !isFile {
		return canon.Parse([]byte(text))
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return canon.Parse(content)
}

func total(text string) (*big.Rat, error) {
	if number, ok := money.ParseMajor(text); ok {
		return number, nil
	}
	return nil, fmt.Errorf("%q is not a number such as 3 or 1250.50", text)
}

func printExplanation(e policy.Explanation, err error) error {
	printNotes("Steps", e.Steps, "passed", "stopped")
	printNotes("Rules", e.Matches, "matched", "no")
	if err != nil {
		return err
	}
	say("Decision: %s", e.Decision)
	if e.Decision == policy.Deny {
		say("Code: %s", e.Code)
	} else if len(e.Rules) == 0 {
		say("No rule matched, so the profile's `effects` decide.")
	}
	if e.Message != "" {
		say("Message: %s", e.Message)
	}
	if e.Decision != policy.Ask {
		return nil
	}
	requester := "not the requester"
	if e.Requirement.SelfApproval {
		requester = "who may be the requester"
	}
	say("Approvers: %s, %s", policy.ApproversOf(e.Requirement), requester)
	if e.RecentSignIn != 0 {
		say("Sign-in: within %s of approving", policy.Span(e.RecentSignIn))
	}
	say("Expires: %s to decide, then %s to run", policy.Span(e.Expires), policy.Span(e.RunWithin))
	if e.Grant.Scope == "" {
		say("Grant: none")
	} else {
		say("Grant: this %s, for %s of the run", e.Grant.Scope, policy.Span(e.Grant.Expires()))
	}
	return nil
}

func printNotes(title string, notes []policy.Note, yes, no string) {
	if len(notes) == 0 {
		return
	}
	say("%s", title)
	for _, note := range notes {
		say("  %-8s %s", map[bool]string{true: yes, false: no}[note.Holds], note.Name)
		for _, why := range note.Why {
			say("             %s", why)
		}
	}
	say("")
}
