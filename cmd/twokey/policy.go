package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/canon"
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
		}, o.policyExplainCommand(), o.policyReplayCommand()},
	}
}

func checkPolicy(file string) error {
	loaded, err := loadFile(os.Stdout, file, policy.Load)
	if err != nil {
		return err
	}
	for _, warning := range loaded.Warnings {
		fmt.Printf("%s:%d: warning: %s\n", file, warning.Line, warning.Cause)
	}
	fmt.Printf("%s is valid, as version %s\n", file, loaded.Version)
	return nil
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

var gapWords = map[replay.Gap]string{
	replay.GapTargets:   "the candidate needs a target, or an upstream's schema, that was not stored",
	replay.GapHook:      "the candidate would ask a hook",
	replay.GapErased:    "erased",
	replay.GapUndecided: "policy never gave a verdict",
	replay.GapRun:       "stopped by a run's limit, a pause or a revoked agent",
	replay.GapOvertaken: "a later check overtook the verdict",
}

func (o *operator) policyReplayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "run a candidate policy over stored history, and report what would change",
		ArgsUsage: "FILE",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "since", Value: "30d", Usage: "how far back to go, as a `time` such as 12h or 30d"},
			&cli.BoolFlag{Name: "json", Usage: "print the report as JSON"},
		},
		Action: o.withCore(replayPolicy),
	}
}

func replayPolicy(ctx context.Context, core *app.Core, command *cli.Command) error {
	since, err := policy.ParseSpan(command.String("since"))
	if err != nil {
		return fmt.Errorf("--since %w", err)
	}
	file := command.Args().First()
	candidate, err := loadFile(os.Stderr, file, policy.Load)
	if err != nil {
		return err
	}
	report, err := core.Admin.Replay(ctx, candidate, time.Duration(since))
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
	skipped := 0
	for _, group := range r.NotReplayed {
		skipped += group.Count
	}
	say("Actions: %d (%d unchanged, %d changed, %d not replayed)", r.Actions, r.Unchanged, r.Actions-r.Unchanged-skipped, skipped)
	say("Reviews: %d saved, %d added", r.ReviewsSaved, r.ReviewsAdded)
	if len(r.Changes) > 0 {
		fmt.Println("\nChanges")
	}
	for _, change := range slices.Sorted(maps.Keys(r.Changes)) {
		printPart(strings.ReplaceAll(string(change), "_", " "), *r.Changes[change])
	}
	fmt.Println("\nNewly let through, with no one asked:", describeGroup(r.LetThrough))
	printPart("people had rejected", r.LetThroughRejected)
	printPart("people had edited", r.LetThroughEdited)
	printPart("policy had denied", r.LetThroughDenied)
	fmt.Println("Newly stopped:", describeGroup(r.Stopped))
	printPart("had succeeded", r.StoppedSucceeded)
	printPart("by an error in the candidate", r.StoppedByError)
	if skipped > 0 {
		fmt.Println("\nNot replayed")
	}
	for _, gap := range slices.Sorted(maps.Keys(r.NotReplayed)) {
		printPart(gapWords[gap], *r.NotReplayed[gap])
	}
	fmt.Println("\nBudgets and grants are not simulated, nor what agents would have done after another answer.")
}

func printPart(label string, group replay.Group) {
	if group.Count > 0 {
		say("  %s: %s (such as %s)", label, describeGroup(group), strings.Join(group.Examples, ", "))
	}
}

func describeGroup(group replay.Group) string {
	if len(group.Money) == 0 {
		return fmt.Sprint(group.Count)
	}
	return fmt.Sprintf("%d, worth %s", group.Count, group.Money)
}
