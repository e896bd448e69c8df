package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/auth"
)

func (o *operator) eraseCommand() *cli.Command {
	return &cli.Command{
		Name:      "erase",
		Usage:     "remove for good what users wrote and tools answered in finished actions; the log still verifies",
		ArgsUsage: "ACTION_ID...",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "before", Usage: "erase all that finished before this `date` (2026-01-31, in UTC) or RFC 3339 time"},
		},
		ArgValidator: func(_ context.Context, command *cli.Command) error {
			if command.IsSet("before") == command.Args().Present() {
				return errors.New("name the actions to erase, or give --before DATE, but not both")
			}
			return nil
		},
		Action: o.withCore(erase),
	}
}

// erase goes on past an action that cannot be erased, and fails at the end.
func erase(ctx context.Context, core *app.Core, command *cli.Command) error {
	if command.IsSet("before") {
		return eraseBefore(ctx, core, command.String("before"))
	}
	var failures []error
	for _, id := range command.Args().Slice() {
		switch erased, err := core.Admin.Erase(ctx, auth.Operator(), id); {
		case err != nil:
			failures = append(failures, fmt.Errorf("%q: %w", id, err))
		case erased:
			fmt.Printf("Erased %s.\n", id)
		default:
			fmt.Printf("%s was already erased.\n", id)
		}
	}
	return errors.Join(append(failures, eraseWorkspaces(ctx, core))...)
}

func eraseBefore(ctx context.Context, core *app.Core, text string) error {
	before, err := time.Parse(time.DateOnly, text)
	if err != nil {
		before, err = time.Parse(time.RFC3339, text)
	}
	if err != nil {
		return fmt.Errorf("--before must be a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z, not %q", text)
	}
	count, err := core.Admin.EraseBefore(ctx, auth.Operator(), before)
	fmt.Printf("Actions erased: %d.\n", count)
	return errors.Join(err, eraseWorkspaces(ctx, core))
}

func eraseWorkspaces(ctx context.Context, core *app.Core) error {
	if err := core.EraseWorkspaces(ctx); err != nil {
		return fmt.Errorf("some workspace files are still there, and the server will try again: %w", err)
	}
	return nil
}
