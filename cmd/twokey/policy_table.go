package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/policytest"
)

func (o *operator) policyTestCommand() *cli.Command {
	return &cli.Command{
		Name:      "test",
		Usage:     "run a table of calls and expected verdicts; by default twokey.test.yaml, beside twokey.yaml",
		ArgsUsage: "[TESTS]",
		Action: func(ctx context.Context, command *cli.Command) error {
			args, err := app.Arguments(command, 0, 1)
			if err != nil {
				return err
			}
			extension := filepath.Ext(o.Config)
			return testPolicy(ctx, append(args, strings.TrimSuffix(o.Config, extension)+".test"+extension)[0], o.Config, command.IsSet("config"))
		},
	}
}

// testPolicy tests the policy that the table names, unless it names none or the operator chose one.
func testPolicy(ctx context.Context, tableFile, policyFile string, chosen bool) error {
	table, err := loadFile(os.Stdout, tableFile, policytest.Load)
	if err != nil {
		return err
	}
	if table.Policy != "" && !chosen {
		if policyFile = table.Policy; !filepath.IsAbs(policyFile) {
			policyFile = filepath.Join(filepath.Dir(tableFile), policyFile)
		}
	}
	loaded, err := loadFile(os.Stdout, policyFile, policy.Load)
	if err != nil {
		return err
	}
	results, unmatched := policytest.Run(ctx, loaded, table)
	failed := 0
	for _, result := range results {
		if len(result.Faults) > 0 {
			failed++
			say("%s:%d: FAIL %s", tableFile, result.Line, result.Name)
		}
		for _, fault := range result.Faults {
			say("    %s", fault)
		}
	}
	if len(unmatched) > 0 {
		say("Rules that no case matched: %s", strings.Join(unmatched, ", "))
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed against %s", failed, len(results), policyFile)
	}
	say("%d of %[1]d cases passed against %s", len(results), policyFile)
	return nil
}
