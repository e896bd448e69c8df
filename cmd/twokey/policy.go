package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/policytest"
	"github.com/twokey/twokey/policy/replay"
)

func (o *operator) policyCommand() *cli.Command {
	return &cli.Command{
		Name:  "policy",
		Usage: "work with the policy file",
		Commands: []*cli.Command{{
			Name:      "check",
			Usage:     "list every problem in a policy file, with its line",
			ArgsUsage: "[FILE]",
			Action: func(_ context.Context, command *cli.Command) error {
				args := command.Args().Slice()
				err := checkPolicy(append(args, o.Config)[0])
				if len(args) == 0 && errors.Is(err, os.ErrNotExist) {
					return fmt.Errorf("%w; write a policy with `twokey init`, or name your file", err)
				}
				return err
			},
		}, {
			Name:  "schema",
			Usage: "print a JSON Schema of the policy file, for editors",
			Action: func(_ context.Context, _ *cli.Command) error {
				_, err := os.Stdout.WriteString(policy.FileSchema)
				return err
			},
		}, {
			Name:      "test",
			Usage:     "run a table of calls and expected verdicts; by default twokey.test.yaml, beside twokey.yaml",
			ArgsUsage: "[TESTS]",
			Action:    o.testPolicy,
		}, o.policyExplainCommand(), o.policyReplayCommand(), o.policyProposeCommand(), o.policyPublishCommand()},
	}
}

func checkPolicy(file string) error {
	loaded, err := loadFile(os.Stdout, file, policy.Load)
	if err != nil {
		return err
	}
	printWarnings(os.Stdout, file, loaded)
	fmt.Printf("%s is valid, as version %s\n", file, loaded.Version)
	return nil
}

func printWarnings(report io.Writer, file string, loaded *policy.Policy) {
	for _, warning := range loaded.Warnings {
		fmt.Fprintf(report, "%s:%d: warning: %s\n", file, warning.Line, warning.Cause)
	}
}

// loadFile reads a policy or a table of tests, and lists its problems as editors expect them.
func loadFile[Loaded any](report io.Writer, file string, load func([]byte) (*Loaded, error)) (*Loaded, error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	loaded, err := load(source)
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		for _, problem := range problems {
			fmt.Fprintf(report, "%s:%d: %s\n", file, problem.Line, problem.Cause)
		}
		return nil, fmt.Errorf("%s cannot be loaded", file)
	}
	return loaded, err
}

// testPolicy tests the policy that the table names, unless it names none or the operator chose one.
func (o *operator) testPolicy(ctx context.Context, command *cli.Command) error {
	policyFile, extension := o.Config, filepath.Ext(o.Config)
	tableFile := append(command.Args().Slice(), strings.TrimSuffix(policyFile, extension)+".test"+extension)[0]
	table, err := loadFile(os.Stdout, tableFile, policytest.Load)
	if err != nil {
		return err
	}
	if table.Policy != "" && !command.IsSet("config") {
		if policyFile = table.Policy; !filepath.IsAbs(policyFile) {
			policyFile = filepath.Join(filepath.Dir(tableFile), policyFile)
		}
	}
	loaded, err := loadFile(os.Stdout, policyFile, policy.Load)
	if err != nil {
		return err
	}
	results, unmatched := policytest.Run(ctx, loaded, table)
	failed := 0
	for _, result := range results {
		if len(result.Faults) > 0 {
			failed++
			say("%s:%d: FAIL %s", tableFile, result.Line, result.Name)
		}
		for _, fault := range result.Faults {
			say("    %s", fault)
		}
	}
	if len(unmatched) > 0 {
		say("Rules that no case matched: %s", strings.Join(unmatched, ", "))
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed against %s", failed, len(results), policyFile)
	}
	say("%d of %[1]d cases passed against %s", len(results), policyFile)
	return nil
}

func (o *operator) policyReplayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "run a candidate policy over stored history, and report what would change",
		ArgsUsage: "FILE",
		Flags: append(timeFlags(),
			&cli.StringFlag{Name: "since", Value: "30d", Usage: "how far back to go, as a `time` such as 12h or 30d"},
			&cli.BoolFlag{Name: "json", Usage: "print the report as JSON"},
		),
		Action: o.withCore(replayPolicy),
	}
}

func timeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "submitted-at", Usage: "suppose this `time` for submitted_at, such as 2027-04-12T08:30:00Z"},
		&cli.StringFlag{Name: "now", Usage: "suppose this `time` for now"},
	}
}

func supposedTimes(command *cli.Command) (times replay.Times, err error) {
	if times.SubmittedAt, err = policy.ParseTime(command.String("submitted-at")); err != nil {
		return times, fmt.Errorf("--submitted-at: %w", err)
	}
	if times.Now, err = policy.ParseTime(command.String("now")); err != nil {
		return times, fmt.Errorf("--now: %w", err)
	}
	return times, nil
}

func replayPolicy(ctx context.Context, core *app.Core, command *cli.Command) error {
	since, err := policy.ParseSpan(command.String("since"))
	if err != nil {
		return fmt.Errorf("--since %w", err)
	}
	times, err := supposedTimes(command)
	if err != nil {
		return err
	}
	file := command.Args().First()
	candidate, err := loadFile(os.Stderr, file, policy.Load)
	if err != nil {
		return err
	}
	report, err := core.Admin.Replay(ctx, candidate, time.Duration(since), times)
	switch {
	case err != nil:
		return err
	case command.Bool("json"):
		_, err = fmt.Printf("%s\n", canon.Marshal(report))
		return err
	case report.Actions == 0:
		say("There are no actions in the last %s, so nothing was compared.", since)
	default:
		say("%s against the last %s", file, since)
		printReplay(report)
	}
	return nil
}

func printReplay(r replay.Report) {
	skipped := r.Skipped()
	say("Actions: %d (%d unchanged, %d changed, %d not replayed)", r.Actions, r.Unchanged, r.Actions-r.Unchanged-skipped, skipped)
	say("Reviews: %d saved, %d added", r.ReviewsSaved, r.ReviewsAdded)
	if len(r.Changes) > 0 {
		fmt.Println("\nChanges")
	}
	for _, change := range slices.Sorted(maps.Keys(r.Changes)) {
		printPart(change.Words(), *r.Changes[change])
	}
	fmt.Println("\nNewly let through, with no one asked:", r.LetThrough)
	printPart("people had rejected", r.LetThroughRejected)
	printPart("people had edited", r.LetThroughEdited)
	printPart("policy had denied", r.LetThroughDenied)
	fmt.Println("Still reviewed, on looser terms:", r.Loosened)
	fmt.Println("Newly stopped:", r.Stopped)
	printPart("had succeeded", r.StoppedSucceeded)
	printPart("by an error in the candidate", r.StoppedByError)
	if skipped > 0 {
		fmt.Println("\nNot replayed")
	}
	for _, gap := range slices.Sorted(maps.Keys(r.NotReplayed)) {
		printPart(gap.Cause(), *r.NotReplayed[gap])
	}
	fmt.Println("\nBudgets and grants are not simulated, nor what agents would have done after another answer.")
}

func printPart(label string, group replay.Group) {
	if group.Count > 0 {
		say("  %s: %s (such as %s)", label, group, strings.Join(group.Examples, ", "))
	}
}

func (o *operator) policyExplainCommand() *cli.Command {
	return &cli.Command{
		Name:                      "explain",
		Usage:                     "show which rules match a stored action, or a call that the flags describe, and why",
		ArgsUsage:                 "[ACTION_ID]",
		DisableSliceFlagSeparator: true,
		Flags: append(timeFlags(),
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
		),
		Action: o.explain,
	}
}

func (o *operator) explain(ctx context.Context, command *cli.Command) error {
	loaded, err := loadFile(os.Stderr, o.Config, policy.Load)
	if err != nil {
		return err
	}
	times, err := supposedTimes(command)
	if err != nil {
		return err
	}
	if !command.Args().Present() {
		return explainCall(ctx, loaded, times, command)
	}
	for _, flag := range command.Flags[len(timeFlags()):] {
		if flag.IsSet() {
			return fmt.Errorf("a stored action is explained as it was, so --%s does not apply", flag.Names()[0])
		}
	}
	return o.withCore(func(ctx context.Context, core *app.Core, _ *cli.Command) error {
		return o.explainStored(ctx, core, loaded, times, command.Args().First())
	})(ctx, command)
}

func (o *operator) explainStored(ctx context.Context, core *app.Core, loaded *policy.Policy, times replay.Times, id string) error {
	history, action, err := core.Admin.ReplayUpTo(ctx, loaded, id, times)
	if err != nil {
		return err
	}
	say("%s: %s by %s, now %s.", id, action.Proposal.Tool, action.Proposal.Agent, action.Status)
	switch {
	case action.Gap != "":
		say("There is no verdict to compare with: %s.", action.Gap.Cause())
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

func explainCall(ctx context.Context, loaded *policy.Policy, times replay.Times, command *cli.Command) error {
	call := policy.Proposal{
		Profile: command.String("profile"), Tool: command.String("tool"), Agent: command.String("agent"),
		Run: command.String("run"), Task: command.String("task"), Reason: command.String("reason"),
		OnBehalfOf: policy.Requester(command.String("on-behalf-of")), Untrusted: command.Bool("untrusted"),
	}.At(cmp.Or(times.SubmittedAt, times.Now, time.Now()), times.Now)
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
	for _, rule := range e.Requirement.Rules {
		if rule.InOrder() {
			say("Order of %s: %s", rule.Name, policy.Steps(rule))
		}
		if rule.Escalation.To != "" {
			say("Escalation of %s: to %s after %s", rule.Name, rule.Escalation.To, policy.Span(rule.Escalation.After()))
		}
	}
	if e.Passkey {
		say("Passkey: every approval is signed by one that is older than the action")
	} else if e.RecentSignIn != 0 {
		say("Sign-in: within %s of approving", policy.Span(e.RecentSignIn))
	}
	if e.Slack {
		say("Slack: it can be decided there")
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
