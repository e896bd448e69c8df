package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

// voter returns the command that casts a vote. The digest is always one that the person gave or was shown.
func voter(vote api.Vote) remoteAction {
	return func(ctx context.Context, server *client.Client, command *cli.Command) (err error) {
		id := command.Args().First()
		ballot := api.Ballot{Vote: vote, ReviewDigest: command.String("digest"), Comment: command.String("comment"), Grant: api.GrantScope(command.String("grant"))}
		if !command.IsSet("digest") {
			if ballot.ReviewDigest, err = showAndAsk(ctx, server, id, ballot); err != nil {
				return err
			}
		}
		action, err := server.Vote(ctx, id, ballot)
		if err != nil {
			return err
		}
		if command.Bool("json") {
			return printJSON(*action)
		}
		_, err = fmt.Println(visible(fmt.Sprintf("Your vote to %s is counted. %s is %s.", vote, action.ID, statusText(*action))))
		return err
	}
}

// showAndAsk returns the digest of what it showed, if the person says yes.
func showAndAsk(ctx context.Context, server *client.Client, id string, ballot api.Ballot) (string, error) {
	if !atTerminal() {
		return "", errors.New("there is no terminal to show the action on; look at it with `twokey actions show`, and give its review digest as --digest")
	}
	action, err := server.Get(ctx, id)
	if err != nil {
		return "", err
	}
	if action.Status != api.StatusPending {
		return "", fmt.Errorf("%s is not waiting for review: it is %s", action.ID, action.Status)
	}
	fmt.Fprintln(os.Stderr, card(*action))
	if !confirm(ctx, question(*action, ballot)) {
		return "", errors.New("no vote was cast")
	}
	return action.ReviewDigest, nil
}

// question repeats the tool and the amount, since an agent's long text can push them off the screen.
func question(action api.Action, ballot api.Ballot) string {
	text := "Approve " + action.Tool
	if ballot.Vote == api.Reject {
		text = "Reject " + action.Tool
	}
	if action.Amount != nil {
		text += " for " + amountText(action)
	}
	switch ballot.Grant {
	case api.GrantCall:
		text += ", and the same call for the rest of the run"
	case api.GrantTool:
		text += ", and this tool with any arguments for the rest of the run"
	}
	return text + "?"
}
