package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

func (o *operator) auditCommand() *cli.Command {
	return &cli.Command{
		Name:  "audit",
		Usage: "work with the audit log",
		Commands: []*cli.Command{{
			Name:      "verify",
			Usage:     "recompute the deployment's log or a bundle, and name the first broken event",
			ArgsUsage: "[BUNDLE]",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "key", Usage: "the log's public `key`, or a file that holds it; required with a bundle. A retired key may follow it, for --checkpoint"},
				&cli.StringFlag{Name: "checkpoint", Usage: "a `file` with an earlier checkpoint, which the log must extend"},
			},
			Action: o.verify,
		}, {
			Name:  "export",
			Usage: "write the log as a bundle that can be verified offline",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "a new `file` to write (default: standard output)"},
				&cli.BoolFlag{Name: "payloads", Usage: "include arguments, targets, comments and answers"},
			},
			Action: o.withCore(exportLog),
		}, {
			Name:   "checkpoint",
			Usage:  "seal the log and print its signed checkpoint, to keep somewhere else",
			Action: o.withCore(printCheckpoint),
		}, {
			Name:  "key",
			Usage: "print the public key that checkpoints and bundles verify under",
			Action: o.withCore(func(_ context.Context, core *app.Core, _ *cli.Command) error {
				_, err := fmt.Println(core.Audit.PublicKey())
				return err
			}),
		}},
	}
}

func (o *operator) verify(ctx context.Context, command *cli.Command) (err error) {
	var earlier []byte
	if command.IsSet("checkpoint") {
		if earlier, err = os.ReadFile(command.String("checkpoint")); err != nil {
			return fmt.Errorf("--checkpoint: %w", err)
		}
	}
	switch {
	case command.Args().Present():
		return verifyBundle(ctx, command.Args().First(), command.String("key"), earlier)
	case command.IsSet("key"):
		return errors.New("--key is for a bundle; name one, or leave --key out to verify the deployment")
	}
	return o.withCore(func(ctx context.Context, core *app.Core, _ *cli.Command) error {
		bar := newProgressBar()
		report, err := core.Verifier.Verify(ctx, auth.Operator(), earlier, bar.showOnTerminal)
		bar.end()
		if err != nil {
			return err
		}
		fmt.Printf("The audit log verifies: %d sealed events, and %d not yet sealed.\n", report.Sealed, report.Unsealed)
		fmt.Println("Every action and vote agrees with it.")
		printReport(report, earlier)
		fmt.Printf("\nThe log's public key:\n%s\n", core.Audit.PublicKey())
		return nil
	})(ctx, command)
}

// verifyBundle opens nothing but the files that it is given.
func verifyBundle(ctx context.Context, path, key string, earlier []byte) error {
	if key == "" {
		return errors.New("a bundle needs --key, the public key that `twokey audit key` or the Proof page gave you")
	}
	switch stored, err := os.ReadFile(key); {
	case err == nil:
		key = string(stored)
	case !strings.Contains(key, "+"): // Every key has one, so this was meant as a file.
		return fmt.Errorf("--key: %w", err)
	}
	bundle, err := os.Open(path)
	if err != nil {
		return err
	}
	bar := newProgressBar()
	report, err := audit.VerifyBundle(ctx, bundle, key, audit.Checks{Earlier: earlier, Progress: bar.showOnTerminal})
	bar.end()
	if err := errors.Join(err, bundle.Close()); err != nil {
		return err
	}
	fmt.Printf("The bundle verifies: %d sealed events.\n", report.Sealed)
	if earlier == nil {
		fmt.Println("Without --checkpoint, this does not show that it is the whole log.")
	}
	printReport(report, earlier)
	return nil
}

func printReport(report audit.Report, earlier []byte) {
	if earlier != nil {
		fmt.Printf("It extends the earlier checkpoint, of %d events.\n", report.Earlier)
	}
	if len(report.Signers) > 0 {
		fmt.Println("\nEvery signed approval verifies. Have each person confirm that this is their passkey's fingerprint:")
	}
	for _, signer := range report.Signers {
		say("  %s  %s, added %s, signed %d", signer.Key.Fingerprint(), signer.Email, signer.AddedAt.Format(time.RFC3339), signer.Approvals)
	}
	if report.Checkpoint != "" {
		fmt.Printf("\nThe last checkpoint:\n%s", report.Checkpoint)
	}
}

func exportLog(ctx context.Context, core *app.Core, command *cli.Command) (err error) {
	out, path := os.Stdout, command.String("output")
	if path != "" {
		// An earlier bundle may be the only evidence of what the log once held.
		if out, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		defer func() {
			if err = errors.Join(err, out.Close()); err != nil {
				err = errors.Join(err, os.Remove(path))
			}
		}()
	}
	options := audit.ExportOptions{Payloads: command.Bool("payloads")}
	if !isatty.IsTerminal(out.Fd()) {
		bar := newProgressBar()
		defer bar.end()
		options.Progress = bar.showOnTerminal
	}
	entry := audit.Entry{Type: audit.LogExported, Actor: audit.Operator, Details: audit.Details{Format: "bundle"}}
	if options.Payloads {
		entry.Details.Format = "bundle with payloads"
	}
	if err := core.DB.Write(ctx, func(tx *models.Tx) error { return core.Audit.Append(tx, entry) }); err != nil {
		return err
	}
	return core.Audit.Export(ctx, out, options)
}

func printCheckpoint(ctx context.Context, core *app.Core, _ *cli.Command) error {
	if err := core.Audit.Seal(ctx); err != nil {
		return err
	}
	checkpoint, err := core.Audit.Checkpoint(ctx)
	if err == nil {
		_, err = fmt.Print(checkpoint.Note)
	}
	return err
}
