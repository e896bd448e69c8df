package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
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
		ArgValidator: func(_ context.Context, command *cli.Command) error {
			if command.NArg() > 1 || command.Bool("in-place") == command.Args().Present() {
				return errors.New("name one backup, or give --in-place, but not both")
			}
			return nil
		},
		Action: o.restore,
	}
}

func (o *operator) restore(ctx context.Context, command *cli.Command) (err error) {
	var restored app.Restored
	switch {
	case command.Bool("in-place"):
		if err := o.requireDeployment(); err != nil {
			return err
		}
		restored, err = app.RestoreInPlace(ctx, o.Settings, command.Bool("unverified"))
	case o.DatabaseURL != "":
		return errors.New("a file restores the embedded database, but TWOKEY_DATABASE_URL is set; use pg_restore, and then `twokey restore --in-place`")
	default:
		restored, err = app.Restore(ctx, o.Settings, command.Args().First(), command.Bool("unverified"))
	}
	if err != nil {
		return err
	}
	fmt.Println("The database is restored, and everything is paused. Sessions, links and grants have ended.")
	fmt.Println("Its keys, tokens, passwords and single sign-on do not work until you resume.")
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
  2. Find in your tools' own records what has run since. An agent's retry of that would be sent again.
  3. Run ` + "`twokey resume`" + `. It lists the backup's credentials, so that you can first end those that lost access since.
`)
	return nil
}
