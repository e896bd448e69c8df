package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

func (o *operator) actionsCommand() *cli.Command {
	asJSON := func() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print each action as one line of JSON"} }
	status := func() cli.Flag {
		return &cli.StringSliceFlag{Name: "status", Usage: "only this `status`; repeat it for several", Validator: checkStatuses}
	}
	ballot := func(more ...cli.Flag) []cli.Flag {
		return append(more, asJSON(),
			&cli.StringFlag{Name: "digest", Usage: "the review `digest` that show printed; without it, the action is shown and you are asked"},
			&cli.StringFlag{Name: "comment", Usage: "a `text` for the record; the agent is told that of a rejection"})
	}
	return &cli.Command{
		Name:        "actions",
		Usage:       "follow and review actions, through a running server",
		Description: "Set TWOKEY_TOKEN to a token from `twokey user token`. The server is at TWOKEY_URL, or else at the base URL.",
		Flags:       []cli.Flag{&cli.StringFlag{Name: "url", Usage: "the server's `URL` (default: the base URL)", Sources: cli.EnvVars("TWOKEY_URL")}},
		Commands: []*cli.Command{{
			Name:  "list",
			Usage: "list the actions that you may see, newest first",
			Flags: []cli.Flag{
				status(), asJSON(),
				&cli.StringFlag{Name: "run", Usage: "only the run with this `id`"},
				&cli.UintFlag{Name: "limit", Value: 50, Usage: "the greatest `number` to list, or 0 for all"},
			},
			Action: o.withServer(listActions),
		}, {
			Name: "show", Usage: "show one action, with its review digest", ArgsUsage: "ACTION_ID",
			Flags: []cli.Flag{asJSON()}, Action: o.withServer(showAction),
		}, {
			Name: "approve", Usage: "approve an action as you saw it", ArgsUsage: "ACTION_ID",
			Flags:  ballot(&cli.StringFlag{Name: "grant", Usage: "for the rest of the run, also approve this `scope`: call or tool"}),
			Action: o.withServer(voter(api.Approve)),
		}, {
			Name: "reject", Usage: "reject an action as you saw it", ArgsUsage: "ACTION_ID",
			Flags: ballot(), Action: o.withServer(voter(api.Reject)),
		}, {
			Name: "tail", Usage: "print new actions and changes of status, until interrupted",
			Flags: []cli.Flag{status(), asJSON()}, Action: o.withServer(tailActions),
		}},
	}
}

// remoteAction is a command that works through the API, and never opens the database.
type remoteAction func(context.Context, *client.Client, *cli.Command) error

// withServer returns the action of a command that works through a client.
func (o *operator) withServer(run remoteAction) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) (err error) {
		if slices.Contains(command.Args().Slice(), "") {
			return errors.New("the action's id is empty")
		}
		// There is no flag for it, since other users can read a command line.
		token := os.Getenv("TWOKEY_TOKEN")
		if token == "" {
			return errors.New("set TWOKEY_TOKEN to a token from `twokey user token EMAIL`")
		}
		address := command.String("url")
		if address == "" {
			if address, err = o.Origin(); err != nil {
				return err
			}
		}
		if err := run(ctx, client.New(address, token), command); err != nil {
			return errors.New(explainFailure(err))
		}
		return nil
	}
}

// explainFailure adds a refusal's code. Its detail can quote an agent, so it is made safe too.
func explainFailure(err error) string {
	if code := api.ProblemCodeOf(err); code != "" {
		return visible(fmt.Sprintf("%s: %v", code, err))
	}
	return visible(err.Error())
}

func checkStatuses(statuses []string) error {
	for _, status := range statuses {
		if !slices.Contains(api.Statuses(), api.Status(status)) {
			return fmt.Errorf("there is no status %q; choose from %v", status, api.Statuses())
		}
	}
	return nil
}

// eachPage goes through the pages of a list, for as long as more says so.
func eachPage(ctx context.Context, server *client.Client, options client.ListOptions, more func([]api.Action) bool) error {
	for {
		page, err := server.List(ctx, options)
		if err != nil || !more(page.Items) || page.NextCursor == nil {
			return err
		}
		options.Cursor = *page.NextCursor
	}
}

func listActions(ctx context.Context, server *client.Client, command *cli.Command) error {
	const largestPage = 200
	limit := int(min(command.Uint("limit"), math.MaxInt))
	options := client.ListOptions{Status: api.Status(strings.Join(command.StringSlice("status"), ",")), Run: command.String("run"), Limit: largestPage}
	var actions []api.Action
	err := eachPage(ctx, server, options, func(page []api.Action) bool {
		actions = append(actions, page...)
		return limit == 0 || len(actions) <= limit
	})
	if err != nil {
		return err
	}
	if limit > 0 && len(actions) > limit {
		actions = actions[:limit]
		defer fmt.Fprintln(os.Stderr, "There are more; raise --limit.")
	}
	if command.Bool("json") {
		return printJSON(actions...)
	}
	if len(actions) == 0 {
		fmt.Fprintln(os.Stderr, "No actions.")
		return nil
	}
	rows := [][]string{{"CREATED", "ID", "STATUS", "AGENT", "TOOL", "AMOUNT", "SUMMARY"}}
	for _, action := range actions {
		rows = append(rows, append([]string{timeText(&action.CreatedAt)}, row(action)...))
	}
	return printTable(rows)
}

func showAction(ctx context.Context, server *client.Client, command *cli.Command) error {
	action, err := server.Get(ctx, command.Args().First())
	if err != nil {
		return err
	}
	if command.Bool("json") {
		return printJSON(*action)
	}
	_, err = fmt.Print(card(*action))
	return err
}
