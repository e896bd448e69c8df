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
)

func (o *operator) auditCommand() *cli.Command {
	return &cli.Command{
		Name:  "audit",
		Usage: "work with the audit log",
		Commands: []*cli.Command{{
			Name:      "verify",
			Usage:     "recompute the deployment's log, or bundles that continue each other, and name the first broken event",
			ArgsUsage: "[BUNDLE]...",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "key", Usage: "the log's public `key`, or a file that holds it; required with a bundle. A retired key may follow it, for --checkpoint and earlier bundles"},
				&cli.StringFlag{Name: "checkpoint", Usage: "a `file` with earlier checkpoints, such as a saved mail or webhook, which the log must extend"},
				&cli.BoolFlag{Name: "partial", Usage: "verify exports that were made with --since, without those before them"},
			},
			Action: o.verify,
		}, {
			Name:  "export",
			Usage: "write the log as a bundle that can be verified offline",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "a new `file` to write (default: standard output)"},
				&cli.StringFlag{Name: "since", Usage: "write only what came after the earlier export, or the checkpoint, in this `file`"},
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
		return verifyBundles(ctx, command.Args().Slice(), command.String("key"), audit.Checks{Earlier: earlier, Partial: command.Bool("partial")})
	case command.IsSet("partial"):
		return errors.New("--partial is for a bundle; name one, or leave --partial out to verify the deployment")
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

// verifyBundles opens nothing but the files that it is given.
func verifyBundles(ctx context.Context, paths []string, key string, checks audit.Checks) error {
	if key == "" {
		return errors.New("a bundle needs --key, the public key that `twokey audit key` or the Proof page gave you")
	}
	switch stored, err := os.ReadFile(key); {
	case err == nil:
		key = string(stored)
	case !strings.Contains(key, "+"): // Every key has one, so this was meant as a file.
		return fmt.Errorf("--key: %w", err)
	}
	var pieces []audit.Piece
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // It was only read.
		pieces = append(pieces, audit.Piece{Name: path, Reader: file})
	}
	bar := newProgressBar()
	checks.Progress = bar.showOnTerminal
	report, err := audit.VerifyPieces(ctx, pieces, key, checks)
	bar.end()
	if err != nil {
		return err
	}
	if len(paths) == 1 {
		fmt.Printf("The bundle verifies: %d sealed events.\n", report.Sealed-report.From)
	} else {
		fmt.Printf("The %d bundles verify, with no gap or overlap: %d sealed events.\n", len(paths), report.Sealed-report.From)
	}
	if report.From > 0 {
		fmt.Printf("The log's first %d events are not here. Add the earlier exports to check those, and any signed approval.\n", report.From)
	}
	if checks.Earlier == nil {
		fmt.Println("Without --checkpoint, this does not show that it is the whole log.")
	}
	printReport(report, checks.Earlier)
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
	options := audit.ExportOptions{Payloads: command.Bool("payloads"), By: audit.Operator}
	if command.IsSet("since") {
		if options.Since, err = placeAfter(core.Audit, command.String("since")); err != nil {
			return fmt.Errorf("--since takes the file of an earlier export: %w", err)
		}
	}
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
	if !isatty.IsTerminal(out.Fd()) {
		bar := newProgressBar()
		defer bar.end()
		options.Progress = bar.showOnTerminal
	}
	return core.Audit.Export(ctx, out, options)
}

func placeAfter(log *audit.Log, path string) (audit.Place, error) {
	file, err := os.Open(path)
	if err != nil {
		return audit.Place{}, err
	}
	place, err := log.PlaceAfter(file)
	return place, errors.Join(err, file.Close())
}

func printCheckpoint(ctx context.Context, core *app.Core, _ *cli.Command) error {
	checkpoint, err := core.Audit.SealedCheckpoint(ctx)
	if err == nil {
		_, err = fmt.Print(checkpoint.Note)
	}
	return err
}
