package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/models"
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
	if _, err := app.Arguments(command, 0, 0); err != nil {
		return err
	}
	// An empty URL would mean whichever server libpq's defaults lead to.
	url := strings.TrimSpace(command.String("to"))
	if url == "" {
		return errors.New("--to must name the target, such as postgres://user@host:5432/twokey")
	}
	migrated, err := app.Migrate(ctx, o.Settings, url, progressBar())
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

// progressBar redraws one line on a terminal. Elsewhere it writes a line only when the bar grows.
func progressBar() models.Progress {
	const width = 20
	terminal, drawn := isatty.IsTerminal(os.Stderr.Fd()), -1
	return func(table string, done, total int64) {
		filled := int(done * width / total)
		line := fmt.Sprintf("[%-*s] %d of %d rows, %s", width, strings.Repeat("#", filled), done, total, table)
		switch {
		case terminal:
			fmt.Fprintf(os.Stderr, "\r\x1b[K%s", line)
		case filled != drawn:
			fmt.Fprintln(os.Stderr, line)
		}
		if drawn = filled; done == total {
			fmt.Fprintln(os.Stderr, "\nVerifying the copy.")
		}
	}
}
