package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/auth"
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
			Action: o.settingUp(o.addAgent),
		}, {
			Name:   "list",
			Usage:  "list the agents, with their profiles and owners",
			Action: o.withCore(listAgents),
		}, {
			Name:      "change",
			Usage:     "give an agent another profile or owner, and deny its actions that have not started",
			ArgsUsage: "NAME",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "profile", Usage: "the agent's new `profile` in the policy"},
				&cli.StringFlag{Name: "owner", Usage: "the `address` of its new owner, or '' for none"},
			},
			Action: o.withCore(o.changeAgent),
		}, {
			Name:      "rotate",
			Usage:     "print a new key for an agent, revoked or not; its old key stops working",
			ArgsUsage: "NAME",
			Action:    o.withCore(printCredential((*auth.Directory).RotateAgent)),
		}, {
			Name:      "revoke",
			Usage:     "end an agent's key, and deny its actions that have not started",
			ArgsUsage: "NAME",
			Action:    o.withCore(revokeAgent),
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
	return o.warnAbout(ctx, core, agent.Profile, agent.Owner)
}

func (o *operator) changeAgent(ctx context.Context, core *app.Core, command *cli.Command) error {
	var change auth.AgentChange
	if command.IsSet("profile") {
		change.Profile = new(command.String("profile"))
	}
	if command.IsSet("owner") {
		change.Owner = new(command.String("owner"))
	}
	if change == (auth.AgentChange{}) {
		return errors.New("say what to change, with --profile or --owner")
	}
	agent, err := core.Directory.ChangeAgent(ctx, auth.Operator(), command.Args().First(), change)
	if err != nil {
		return err
	}
	if err := core.Admin.ReassessAgent(ctx, agent.Name); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%s has the profile %s, and its owner is %s.\n", agent.Name, agent.Profile, cmp.Or(agent.Owner, "no one"))
	return o.warnAbout(ctx, core, agent.Profile, agent.Owner)
}

func listAgents(ctx context.Context, core *app.Core, _ *cli.Command) error {
	agents, err := core.Directory.Agents(ctx, auth.Operator())
	if err != nil {
		return err
	}
	rows := [][]string{{"NAME", "STATUS", "PROFILE", "OWNER"}}
	for _, agent := range agents {
		status := "active"
		if agent.RevokedAt != 0 {
			status = "revoked"
		}
		rows = append(rows, []string{agent.Name, status, agent.Profile, agent.Owner})
	}
	return printTable(rows)
}

// warnAbout says if an agent's profile or owner is unknown, and so may be mistyped.
func (o *operator) warnAbout(ctx context.Context, core *app.Core, profile, owner string) error {
	rules, err := core.Store.Policy(ctx)
	source := "The policy in force"
	if err == nil && rules.Version == "" { // No server has started yet.
		rules, err = loadFile(io.Discard, o.Config, policy.Load)
		source = o.Config
	}
	if err == nil && !rules.HasProfile(profile) {
		fmt.Fprintf(os.Stderr, "%s has no profile %q. Until it does, all of this agent's actions are denied.\n", source, profile)
	}
	warning, err := core.Directory.OwnerWarning(ctx, owner)
	if warning != "" {
		fmt.Fprintln(os.Stderr, warning)
	}
	return err
}

func revokeAgent(ctx context.Context, core *app.Core, command *cli.Command) error {
	name := command.Args().First()
	if err := core.Directory.RevokeAgent(ctx, auth.Operator(), name); err != nil {
		return err
	}
	if err := core.Admin.ReassessAgent(ctx, name); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Revoked %s.\n", name)
	return nil
}
