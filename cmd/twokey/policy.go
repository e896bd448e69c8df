package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/policy"
)

func (o *operator) policyCommand() *cli.Command {
	return &cli.Command{
		Name:  "policy",
		Usage: "work with the policy file",
		Commands: []*cli.Command{{
			Name:      "check",
			Usage:     "list every problem in a policy file, with its line",
			ArgsUsage: "[FILE]",
			Action: func(_ context.Context, command *cli.Command) error {
				args := command.Args().Slice()
				err := checkPolicy(append(args, o.Config)[0])
				if len(args) == 0 && errors.Is(err, os.ErrNotExist) {
					return fmt.Errorf("%w; write a policy with `twokey init`, or name your file", err)
				}
				return err
			},
		}, {
			Name:  "schema",
			Usage: "print a JSON Schema of the policy file, for editors",
			Action: func(_ context.Context, _ *cli.Command) error {
				_, err := os.Stdout.WriteString(policy.FileSchema)
				return err
			},
		}, {
			Name:      "test",
			Usage:     "run a table of calls and expected verdicts; by default twokey.test.yaml, beside twokey.yaml",
			ArgsUsage: "[TESTS]",
			Action:    o.testPolicy,
		}, o.policyExplainCommand(), o.policyReplayCommand()},
	}
}

func checkPolicy(file string) error {
	loaded, err := loadFile(os.Stdout, file, policy.Load)
	if err != nil {
		return err
	}
	for _, warning := range loaded.Warnings {
		fmt.Printf("%s:%d: warning: %s\n", file, warning.Line, warning.Cause)
	}
	fmt.Printf("%s is valid, as version %s\n", file, loaded.Version)
	return nil
}

// loadFile reads a policy or a table of tests, and lists its problems as editors expect them.
func loadFile[Loaded any](report io.Writer, file string, load func([]byte) (*Loaded, error)) (*Loaded, error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	loaded, err := load(source)
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		for _, problem := range problems {
			fmt.Fprintf(report, "%s:%d: %s\n", file, problem.Line, problem.Cause)
		}
		return nil, fmt.Errorf("%s cannot be loaded", file)
	}
	return loaded, err
}
