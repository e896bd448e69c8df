package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

func (o *operator) restoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "put a backup to use, paused, so that nothing in it runs a second time",
		ArgsUsage: "FILE",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "in-place", Usage: "take no file, but the database that is set: after pg_restore, or to go back on a migration"},
			&cli.BoolFlag{Name: "unverified", Usage: "go on even if its audit log does not verify"},
		},
		Action: func(ctx context.Context, command *cli.Command) error {
			restored, err := o.restore(ctx, command)
			if err == nil {
				printRestored(restored)
			}
			return err
		},
	}
}

func (o *operator) restore(ctx context.Context, command *cli.Command) (none app.Restored, err error) {
	switch inPlace := command.Bool("in-place"); {
	case inPlace && command.NArg() == 0:
		if _, err := o.requireDeployment(ctx, command); err != nil {
			return none, err
		}
		return app.RestoreInPlace(ctx, o.Settings, command.Bool("unverified"))
	case inPlace || command.NArg() != 1:
		return none, errors.New("name one backup, or give --in-place, but not both")
	case o.DatabaseURL != "":
		return none, errors.New("a file restores the embedded database, but TWOKEY_DATABASE_URL is set; use pg_restore, and then `twokey restore --in-place`")
	}
	return app.Restore(ctx, o.Settings, command.Args().First(), command.Bool("unverified"))
}

func printRestored(restored app.Restored) {
	fmt.Println("The database is restored, and everything is paused. Sessions, links and grants have ended.")
	if !restored.LastEvent.IsZero() {
		fmt.Printf("It knows of nothing after %s.\n", restored.LastEvent.Format(time.RFC3339))
	}
	for _, id := range restored.Unknown {
		fmt.Printf("  %s was on its way to running. It is now unknown, for a person to resolve.\n", id)
	}
	for _, id := range restored.Pending {
		fmt.Printf("  %s is pending with its votes, and warns reviewers that it may have run.\n", id)
	}
	fmt.Print(`
Next:
  1. Make sure that no other copy of this deployment is running.
  2. Disable again the people, and revoke again the keys and tokens, that lost access since.
  3. Find in your tools' own records what has run since. An agent's retry of that would run again.
  4. Start the server, and lift the pause with ` + "`twokey resume`" + `.
`)
}

func (o *operator) resumeCommand() *cli.Command {
	return &cli.Command{
		Name:   "resume",
		Usage:  "lift the pause on everything, such as a restore leaves",
		Before: o.requireDeployment,
		Action: o.withCore(0, func(ctx context.Context, core *app.Core, _ *cli.Command) error {
			if err := core.Actions.Resume(ctx, auth.Operator(), models.PauseEverything, ""); err != nil {
				return err
			}
			fmt.Println("The pause on everything is lifted. Any on an agent or a tool stays.")
			return nil
		}),
	}
}
