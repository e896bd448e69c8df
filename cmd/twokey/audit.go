package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
)

func (o *operator) auditCommands() []*cli.Command { return []*cli.Command{o.auditCommand()} }

func (o *operator) auditCommand() *cli.Command {
	return &cli.Command{
		Name:  "audit",
		Usage: "work with the audit log",
		Commands: []*cli.Command{{
			Name:   "verify",
			Usage:  "recompute the whole log, and name the first broken event",
			Before: o.requireDeployment,
			Action: o.withCore(0, verifyLog),
		}},
	}
}

// requireDeployment keeps a command that was run in the wrong folder from vouching for a new, empty database.
func (o *operator) requireDeployment(ctx context.Context, _ *cli.Command) (context.Context, error) {
	if o.DatabaseURL != "" {
		return ctx, nil
	}
	if _, err := os.Stat(app.DatabaseFile(o.DataDir)); err != nil {
		return ctx, fmt.Errorf("there is no deployment here (%w); set --data-dir or --database-url", err)
	}
	return ctx, nil
}

func verifyLog(ctx context.Context, core *app.Core, _ *cli.Command) error {
	report, err := core.Audit.Verify(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("The audit log verifies: %d sealed events, and %d not yet sealed.\n", report.Sealed, report.Unsealed)
	if report.Checkpoint != "" {
		fmt.Printf("\nThe last checkpoint:\n%s\nThe log's public key:\n%s\n", report.Checkpoint, core.Audit.PublicKey())
	}
	return nil
}
