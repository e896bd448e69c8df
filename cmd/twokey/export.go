package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/export"
)

func (o *operator) exportCommand() *cli.Command {
	return &cli.Command{
		Name:  "export",
		Usage: "write the history of actions as CSV or JSON Lines, newest first",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Value: string(export.CSV), Usage: "the `format`: csv or jsonl"},
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "a `file` that appears only once it is complete, instead of standard output"},
			&cli.StringFlag{Name: "from", Usage: "the first `day`, in UTC, as 2027-01-31"},
			&cli.StringFlag{Name: "to", Usage: "the last `day`, in UTC"},
			&cli.StringSliceFlag{Name: "status", Usage: "a `status`; repeat it for several"},
			&cli.StringFlag{Name: "tool", Usage: "the tool's `name`"},
			&cli.StringFlag{Name: "agent", Usage: "the agent's `name`"},
			&cli.StringFlag{Name: "reviewer", Usage: "the `address` of someone who voted, or part of it"},
			&cli.StringFlag{Name: "target", Usage: "a target's `key`, or part of it"},
			&cli.StringFlag{Name: "min", Usage: "the least `amount`, in major units"},
			&cli.StringFlag{Name: "max", Usage: "the greatest `amount`, in major units"},
			&cli.StringFlag{Name: "currency", Usage: "an ISO 4217 `code`"},
			&cli.StringFlag{Name: "search", Usage: "`words` that must all appear"},
		},
		Before: o.requireDeployment,
		Action: o.withCore(0, exportHistory),
	}
}

func exportHistory(ctx context.Context, core *app.Core, command *cli.Command) error {
	format, err := export.ParseFormat(command.String("format"))
	if err != nil {
		return err
	}
	filter := reports.HistoryFilter{
		From: command.String("from"), To: command.String("to"), Tool: command.String("tool"), Agent: command.String("agent"),
		Reviewer: command.String("reviewer"), Target: command.String("target"), Search: command.String("search"),
		Min: command.String("min"), Max: command.String("max"), Currency: command.String("currency"),
	}
	for _, status := range command.StringSlice("status") {
		filter.Statuses = append(filter.Statuses, api.Status(status))
	}
	write := func(w io.Writer) error {
		return export.Write(w, format, core.Reports.Export(ctx, auth.Operator(), filter))
	}
	if path := command.String("output"); path != "" && path != "-" {
		return writeOnceComplete(path, write)
	}
	return write(os.Stdout)
}

// writeOnceComplete leaves the path as it was unless write succeeds. Only its owner can read the new file.
func writeOnceComplete(path string, write func(io.Writer) error) error {
	if existing, err := os.Stat(path); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one, or leave out --output", path)
	}
	partial, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	if err = errors.Join(write(partial), partial.Sync(), partial.Close()); err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return nil
}
