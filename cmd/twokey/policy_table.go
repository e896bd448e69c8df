package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/policytest"
)

// testPolicy tests the policy that the table names, unless it names none or the operator chose one.
func (o *operator) testPolicy(ctx context.Context, command *cli.Command) error {
	policyFile, extension := o.Config, filepath.Ext(o.Config)
	tableFile := append(command.Args().Slice(), strings.TrimSuffix(policyFile, extension)+".test"+extension)[0]
	table, err := loadFile(os.Stdout, tableFile, policytest.Load)
	if err != nil {
		return err
	}
	if table.Policy != "" && !command.IsSet("config") {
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
