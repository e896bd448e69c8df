package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/policy"
)

//go:embed starter.yaml
var starter string

// schemaFile is what the starter's first line points editors to.
const schemaFile = "twokey.schema.json"

func (o *operator) initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "write a commented starter policy file, and its schema for editors",
		Action: func(_ context.Context, _ *cli.Command) error {
			err := createFile(o.Config, starter)
			if errors.Is(err, os.ErrExist) {
				return fmt.Errorf("%s exists already, and was left as it is", o.Config)
			}
			if err == nil {
				err = createFile(filepath.Join(filepath.Dir(o.Config), schemaFile), policy.FileSchema)
			}
			if err != nil && !errors.Is(err, os.ErrExist) {
				return err
			}
			fmt.Printf("Wrote %s. Point its tools at your own endpoints, then run `twokey policy check`.\n", o.Config)
			return nil
		},
	}
}

// createFile never overwrites.
func createFile(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

func (o *operator) doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "check the settings, policy, database, Redis, workers, secrets and sandbox, and say how to mend each fault",
		Action: func(ctx context.Context, _ *cli.Command) error {
			faults := 0
			app.Diagnose(ctx, o.Settings, func(finding app.Finding) {
				// A driver's error may run over several lines.
				fmt.Printf("%-8s %-10s %s\n", finding.Grade, finding.Subject, strings.Join(strings.Fields(finding.Text), " "))
				if finding.Remedy != "" {
					fmt.Printf("%19s To mend: %s\n", "", finding.Remedy)
				}
				if finding.Grade == app.Fault {
					faults++
				}
			})
			if faults > 0 {
				return fmt.Errorf("faults found: %d", faults)
			}
			return nil
		},
	}
}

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

func (o *operator) secretCommand() *cli.Command {
	return &cli.Command{
		Name:  "secret",
		Usage: "work with the deployment's secret",
		Commands: []*cli.Command{{
			Name:        "rotate",
			Usage:       "replace the secret, and keep every vote and the audit log; stop all servers and workers first",
			Description: "The new secret is TWOKEY_NEW_SECRET. If the old one is in the data folder, leave that unset to have one generated.",
			Action:      o.rotate,
		}},
	}
}

func (o *operator) rotate(ctx context.Context, _ *cli.Command) error {
	if err := o.requireDeployment(); err != nil {
		return err
	}
	rotated, err := app.RotateSecret(ctx, o.Settings, strings.TrimSpace(os.Getenv("TWOKEY_NEW_SECRET")))
	if errors.Is(err, app.ErrAlreadyRotated) {
		fmt.Println("The database already has the new secret. Set TWOKEY_SECRET to it for every process.")
		return nil
	}
	if err != nil {
		return err
	}
	fmt.Printf("The secret is rotated, and %d rows are sealed under the new one.\n", rotated.Valid)
	if rotated.Invalid > 0 {
		fmt.Printf("Rows that had no valid seal, and still have none: %d. Run `twokey audit verify`.\n", rotated.Invalid)
	}
	if o.Secret == "" {
		fmt.Printf("The new secret is in %s. Keep a copy of it.\n", app.SecretFile(o.DataDir))
	} else {
		fmt.Println("Set TWOKEY_SECRET to the new secret for every process.")
	}
	fmt.Printf(`Earlier backups open only with the old secret, so make a new one now.

Checkpoints and bundles from before verify under the retired public key:
%s

From now on, they verify under:
%s
`, rotated.RetiredKey, rotated.PublicKey)
	return nil
}
