package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/policy"
)

func (o *operator) agentCommand() *cli.Command {
	return &cli.Command{
		Name:  "agent",
		Usage: "manage agents",
		Commands: []*cli.Command{{
			Name:      "add",
			Usage:     "add an agent and print its key, which cannot be shown again",
			ArgsUsage: "NAME",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "profile", Required: true, Usage: "the agent's `profile` in the policy"},
				&cli.StringFlag{Name: "owner", Usage: "the `address` of the person who answers for it, and so cannot approve its actions"},
			},
			Action: o.withCore(1, o.addAgent),
		}, {
			Name:      "rotate",
			Usage:     "print a new key for an agent, revoked or not; its old key stops working",
			ArgsUsage: "NAME",
			Before:    o.requireDeployment,
			Action:    o.withCore(1, rotateAgent),
		}, {
			Name:      "revoke",
			Usage:     "end an agent's key, and deny its actions that have not started",
			ArgsUsage: "NAME",
			Before:    o.requireDeployment,
			Action:    o.withCore(1, revokeAgent),
		}},
	}
}

func (o *operator) addAgent(ctx context.Context, core *app.Core, command *cli.Command) error {
	agent := auth.NewAgent{Name: command.Args().First(), Profile: command.String("profile"), Owner: command.String("owner")}
	key, err := core.Directory.AddAgent(ctx, auth.Operator(), agent)
	if err != nil {
		return err
	}
	fmt.Println(key)
	rules, err := core.Actions.Policy(ctx)
	source := "The policy in force"
	if err == nil && rules.Version == "" { // No server has started yet.
		rules, err = loadFile(io.Discard, o.Config, policy.Load)
		source = o.Config
	}
	if err == nil && !rules.HasProfile(agent.Profile) {
		fmt.Fprintf(os.Stderr, "%s has no profile %q. Until it does, all of this agent's actions are denied.\n", source, agent.Profile)
	}
	return nil
}

func rotateAgent(ctx context.Context, core *app.Core, command *cli.Command) error {
	key, err := core.Directory.RotateAgent(ctx, auth.Operator(), command.Args().First())
	if err == nil {
		fmt.Println(key)
	}
	return err
}

func revokeAgent(ctx context.Context, core *app.Core, command *cli.Command) error {
	name := command.Args().First()
	if err := core.Directory.RevokeAgent(ctx, auth.Operator(), name); err != nil {
		return err
	}
	if err := core.Actions.ReassessAgent(ctx, name); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Revoked %s.\n", name)
	return nil
}
