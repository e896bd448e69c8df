package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
)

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
