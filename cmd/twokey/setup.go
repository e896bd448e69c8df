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
