package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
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
		Action: func(_ context.Context, command *cli.Command) error {
			if _, err := app.Arguments(command, 0, 0); err != nil {
				return err
			}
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
				err = checkPolicy(append(args, o.Config)[0])
				if len(args) == 0 && errors.Is(err, os.ErrNotExist) {
					return fmt.Errorf("%w; write a policy with `twokey init`, or name your file", err)
				}
				return err
			},
		}, {
			Name:  "schema",
			Usage: "print a JSON Schema of the policy file, for editors",
			Action: func(_ context.Context, command *cli.Command) error {
				_, err := app.Arguments(command, 0, 0)
				if err == nil {
					_, err = os.Stdout.WriteString(policy.FileSchema)
				}
				return err
			},
		}, o.policyTestCommand(), o.policyExplainCommand(), o.policyReplayCommand()},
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

// say prints one line. Agents wrote some of it, so what a terminal would act on is spelt out.
func say(format string, args ...any) {
	var line strings.Builder
	for _, r := range fmt.Sprintf(format, args...) {
		if unicode.IsGraphic(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	fmt.Println(line.String())
}
