package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/policy"
)

//go:embed starter.yaml
var starter []byte

func (o *operator) initCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "write a commented starter policy file",
		Action: func(_ context.Context, command *cli.Command) error {
			if _, err := app.Arguments(command, 0, 0); err != nil {
				return err
			}
			file, err := os.OpenFile(o.Config, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, os.ErrExist) {
				return fmt.Errorf("%s exists already, and was left as it is", o.Config)
			}
			if err != nil {
				return err
			}
			_, err = file.Write(starter)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
			fmt.Printf("Wrote %s. Point its tools at your own endpoints, then run `twokey policy check`.\n", o.Config)
			return nil
		},
	}
}

func (o *operator) policyCommand() *cli.Command {
	return &cli.Command{
		Name:  "policy",
		Usage: "work with the policy file",
		Commands: []*cli.Command{{
			Name:      "check",
			Usage:     "list every problem in a policy file, with its line",
			ArgsUsage: "[FILE]",
			Action: func(_ context.Context, command *cli.Command) error {
				args, err := app.Arguments(command, 0, 1)
				if err != nil {
					return err
				}
				return checkPolicy(append(args, o.Config)[0])
			},
		}},
	}
}

func checkPolicy(file string) error {
	source, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	loaded, err := policy.Load(source)
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		for _, problem := range problems {
			fmt.Printf("%s:%d: %s\n", file, problem.Line, problem.Cause)
		}
		return fmt.Errorf("%s cannot be loaded", file)
	}
	if err != nil {
		return err
	}
	for _, warning := range loaded.Warnings {
		fmt.Printf("%s:%d: warning: %s\n", file, warning.Line, warning.Cause)
	}
	fmt.Printf("%s is valid, as version %s\n", file, loaded.Version)
	return nil
}
