package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/export"
)

// filterFlags are the history's filter: each flag with its name in the console's address.
var filterFlags = []struct{ name, parameter, usage string }{
	{"from", "from", "the first `day`, as 2027-01-31"},
	{"to", "to", "the last `day`"},
	{"tz", "tz", "the `zone` of those days, such as America/Los_Angeles (default: UTC)"},
	{"since", "since", "the period's exact start, an RFC 3339 `time`"},
	{"until", "until", "the `time` just after its end"},
	{"date", "date", "the `date` that lies in the period: submitted (the default), decided, finished or voted"},
	{"tool", "tool", "the tool's `name`"},
	{"agent", "agent", "the agent's `name`"},
	{"rule", "rule", "the `name` of a rule that matched"},
	{"review", "review", "the `state` of its review: sent, decided, expired or ended"},
	{"approved-by", "approved_by", "the `address` of someone whose approval counts"},
	{"rejected-by", "rejected_by", "the `address` of someone who rejected it"},
	{"reviewer", "reviewer", "the `address` of someone who voted, or part of it"},
	{"uncounted", "uncounted", "the `reason` why a vote does not count, such as withdrawn or voided"},
	{"target", "target", "a target's `key`, or part of it"},
	{"min", "min", "the least `amount`, such as 500 or '$1,250.50'"},
	{"max", "max", "the greatest `amount`"},
	{"currency", "currency", "an ISO 4217 `code`"},
	{"search", "q", "`words` that must all appear"},
}

func (o *operator) exportCommand() *cli.Command {
	flags := []cli.Flag{
		&cli.StringFlag{Name: "format", Value: string(export.CSV), Usage: "the `format`: csv or jsonl"},
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "a `file` that appears only once it is complete, instead of standard output"},
		&cli.StringSliceFlag{Name: "status", Usage: "a `status`; repeat it for several"},
	}
	for _, flag := range filterFlags {
		flags = append(flags, &cli.StringFlag{Name: flag.name, Usage: flag.usage})
	}
	return &cli.Command{
		Name:   "export",
		Usage:  "write the history of actions as CSV or JSON Lines, newest first",
		Flags:  flags,
		Action: o.withCore(exportHistory),
	}
}

func exportHistory(ctx context.Context, core *app.Core, command *cli.Command) error {
	format, err := export.ParseFormat(command.String("format"))
	if err != nil {
		return err
	}
	query := url.Values{"status": command.StringSlice("status")}
	for _, flag := range filterFlags {
		query.Set(flag.parameter, command.String(flag.name))
	}
	write := func(w io.Writer) error {
		return export.Write(w, format, core.Reports.Export(ctx, auth.Operator(), reports.FilterOf(query), format))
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
