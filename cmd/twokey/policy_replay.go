package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/replay"
)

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
