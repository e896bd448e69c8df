package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/policy"
)

func (o *operator) policyProposeCommand() *cli.Command {
	return &cli.Command{
		Name:        "propose",
		Usage:       "ask, as an admin, that a policy be published once a second person approves",
		Description: remoteHelp,
		ArgsUsage:   "FILE",
		Flags: []cli.Flag{
			urlFlag(),
			&cli.StringFlag{Name: "commit", Usage: "the `id` of the commit that the file comes from"},
			&cli.StringFlag{Name: "note", Usage: "a `text` for whoever decides"},
			&cli.BoolFlag{Name: "wait", Usage: "wait for the decision, and fail unless the policy is published"},
		},
		Action: func(ctx context.Context, command *cli.Command) error {
			loaded, err := loadFile(os.Stderr, command.Args().First(), policy.Load)
			if err != nil {
				return err
			}
			return o.withServer(func(ctx context.Context, server *client.Client, command *cli.Command) error {
				return proposePolicy(ctx, server, command, loaded)
			})(ctx, command)
		},
	}
}

func proposePolicy(ctx context.Context, server *client.Client, command *cli.Command, loaded *policy.Policy) error {
	file := command.Args().First()
	printWarnings(os.Stderr, file, loaded)
	proposal := api.PolicyProposal{Source: policy.Text(loaded.Source), Commit: command.String("commit"), Note: command.String("note")}
	proposed, err := server.ProposePolicy(ctx, proposal)
	if err != nil {
		return err
	}
	for _, warning := range proposed.Warnings {
		fmt.Fprintf(os.Stderr, "%s: warning: %s\n", file, warning)
	}
	if proposed.Action == nil {
		sayInForce(file, proposed.Published)
		return nil
	}
	say("%s waits for a second person: %s", file, proposed.Action.ReviewURL)
	if !command.Bool("wait") {
		return nil
	}
	action, err := server.Wait(ctx, proposed.Action.ID)
	if err != nil {
		return err
	}
	if action.Status != api.StatusSucceeded {
		return fmt.Errorf("%s was not published. %s", file, action.Message)
	}
	sayInForce(file, true)
	return nil
}

func sayInForce(file string, published bool) {
	if published {
		say("%s is published.", file)
	} else {
		say("%s is in force already.", file)
	}
}

func (o *operator) policyPublishCommand() *cli.Command {
	return &cli.Command{
		Name:      "publish",
		Usage:     "put a policy in force with no one's approval, as the way out when no one can approve",
		ArgsUsage: "FILE",
		Action: o.withCore(func(ctx context.Context, core *app.Core, command *cli.Command) error {
			file := command.Args().First()
			loaded, err := loadFile(os.Stderr, file, policy.Load)
			if err != nil {
				return err
			}
			printWarnings(os.Stderr, file, loaded)
			published, err := core.Requests.PublishAlone(ctx, loaded)
			if err == nil {
				sayInForce(file, published)
			}
			return err
		}),
	}
}
