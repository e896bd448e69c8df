// Package program gives every command-line program the same signals, version, completion and errors.
package program

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"
)

// Main runs a program and exits. The first SIGINT or SIGTERM asks it to stop gracefully, and a second one ends it.
// A command with no name takes that of its file, so its messages name it as it was installed.
func Main(command *cli.Command) { MainFailingWith(1, command) }

// MainFailingWith is Main for a program whose caller gives a meaning to the status of a failure.
func MainFailingWith(status int, command *cli.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	command.Version, command.EnableShellCompletion = buildVersion(), true
	command.ConfigureShellCompletionCommand = func(completion *cli.Command) {
		completion.Hidden, completion.Usage = false, "print a completion script for bash, zsh, fish or pwsh"
		// It would otherwise inherit the program's, and take an unknown shell for a stray argument.
		completion.ArgValidator = func(context.Context, *cli.Command) error { return nil }
		refuseMistakes(completion)
	}
	refuseMistakes(command)
	if err := command.Run(ctx, os.Args); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", command.Name, err)
		os.Exit(status)
	}
}

// refuseMistakes has a command and those under it refuse unknown commands and stray arguments.
// It keeps help text off standard output after a mistake, where a script would take it for a key.
func refuseMistakes(command *cli.Command) {
	command.OnUsageError = func(_ context.Context, at *cli.Command, err error, _ bool) error {
		return fmt.Errorf("%w; see `%s --help`", err, at.FullName())
	}
	if command.Action == nil {
		// Parsing stops at a misspelt command, or the complaint would be about its flags.
		command.Action, command.StopOnNthArg = refuseUnknownCommand, new(1)
	} else if command.ArgValidator == nil {
		command.ArgValidator = checkArguments
	}
	for _, sub := range command.Commands {
		refuseMistakes(sub)
	}
}

func refuseUnknownCommand(_ context.Context, at *cli.Command) error {
	var names []string
	for _, sub := range at.VisibleCommands() {
		names = append(names, sub.Name)
	}
	fault := "needs a command"
	if at.Args().Present() {
		fault = fmt.Sprintf("has no command %q", at.Args().First())
	}
	return fmt.Errorf("`%s` %s; choose from %s, or see `%[1]s --help`", at.FullName(), fault, strings.Join(names, ", "))
}

// checkArguments holds a command's arguments to its usage line, in which [ONE] is optional and MANY... may repeat.
func checkArguments(_ context.Context, at *cli.Command) error {
	most := len(strings.Fields(at.ArgsUsage))
	least := most - strings.Count(at.ArgsUsage, "[")
	if at.NArg() < least || (at.NArg() > most && !strings.HasSuffix(at.ArgsUsage, "...")) {
		return fmt.Errorf("wrong number of arguments; usage: %s [options] %s", at.FullName(), at.ArgsUsage)
	}
	return nil
}

// version is set by scripts/build, through the linker.
var version string

// buildVersion names this build: as git described it to scripts/build, or else as the go command recorded it.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
