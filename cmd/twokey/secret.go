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
