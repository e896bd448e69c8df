package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
)

func (o *operator) migrateCommand() *cli.Command {
	return &cli.Command{
		Name:  "migrate",
		Usage: "move the embedded database to PostgreSQL; stop the server first",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "to", Usage: "the `URL` of an empty database; its password can go in PGPASSWORD"},
		},
		Before: o.requireEmbedded("unset it until the move is done"),
		Action: o.migrate,
	}
}

func (o *operator) migrate(ctx context.Context, command *cli.Command) error {
	// An empty URL would mean whichever server libpq's defaults lead to.
	url := strings.TrimSpace(command.String("to"))
	if url == "" {
		return errors.New("--to must name the target, such as postgres://user@host:5432/twokey")
	}
	bar := newProgressBar()
	migrated, err := app.Migrate(ctx, o.Settings, url, func(table string, done, total int64) {
		if bar.show("rows, "+table, done, total); done == total {
			bar.end()
			fmt.Fprintln(os.Stderr, "Verifying the copy.")
		}
	})
	bar.end()
	if err != nil {
		return err
	}
	fmt.Printf("Moved %d rows. Every table's count agrees, and the audit log of %d events verifies in PostgreSQL.\n",
		migrated.Rows, migrated.Log.Sealed+migrated.Log.Unsealed)
	fmt.Printf(`No server will start on the embedded database again. Set these for every process:
  TWOKEY_DATABASE_URL  to the URL that you gave
  TWOKEY_SECRET        to the same secret as before, %s
The agents' workspaces stay in %s.
`, o.secretPlace(), o.DataDir)
	return nil
}
