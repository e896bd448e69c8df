package app

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"
)

// Main runs a program and exits. The first SIGINT or SIGTERM asks it to stop gracefully, and a second one ends it.
// A command with no name takes that of its file, so its messages name it as it was installed.
func Main(command *cli.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	command.Version, command.EnableShellCompletion = Version(), true
	command.ConfigureShellCompletionCommand = func(completion *cli.Command) {
		completion.Hidden, completion.Usage = false, "print a completion script for bash, zsh, fish or pwsh"
		quietUsage(completion)
	}
	quietUsage(command)
	if err := command.Run(ctx, os.Args); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", command.Name, err)
		os.Exit(1)
	}
}

// quietUsage keeps help text off standard output after a mistake, where a script would take it for a key.
func quietUsage(command *cli.Command) {
	command.OnUsageError = func(_ context.Context, at *cli.Command, err error, _ bool) error {
		return fmt.Errorf("%w; see `%s --help`", err, at.FullName())
	}
	if command.Action == nil {
		// Parsing stops at a misspelt command, or the complaint would be about its flags.
		command.Action, command.StopOnNthArg = refuseUnknownCommand, new(1)
	}
	for _, sub := range command.Commands {
		quietUsage(sub)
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

// Arguments returns a command's arguments, if their number is within the bounds.
func Arguments(command *cli.Command, least, most int) ([]string, error) {
	if n := command.NArg(); n < least || n > most {
		return nil, fmt.Errorf("wrong number of arguments; usage: %s [options] %s", command.FullName(), command.ArgsUsage)
	}
	return command.Args().Slice(), nil
}
