package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
)

func (o *operator) backupCommand() *cli.Command {
	return &cli.Command{
		Name:      "backup",
		Usage:     "copy the embedded database to a new file, also while the server runs",
		ArgsUsage: "FILE",
		Before:    o.requireEmbedded("back PostgreSQL up with pg_dump"),
		Action: o.withCore(func(ctx context.Context, core *app.Core, command *cli.Command) error {
			file := command.Args().First()
			report, err := core.Backup(ctx, file)
			if err != nil {
				return err
			}
			fmt.Printf("Wrote %s. The copy is sound, and its audit log of %d events verifies.\n", file, report.Sealed+report.Unsealed)
			fmt.Printf("It cannot be restored without the present secret, %s. Keep that apart from it.\n", o.secretPlace())
			fmt.Printf("It does not hold the policy file, or the agents' files in %s.\n", filepath.Join(o.DataDir, "workspaces"))
			return nil
		}),
	}
}
