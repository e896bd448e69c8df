package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

func (o *operator) resumeCommand() *cli.Command {
	return &cli.Command{
		Name:  "resume",
		Usage: "lift the pause on everything; after a restore, list the backup's credentials and let them work again",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "yes", Usage: "go on without asking"},
			&cli.BoolFlag{Name: "cancel-held", Usage: "cancel the approved actions that the pause holds, which would otherwise run"},
		},
		Action: o.withCore(resume),
	}
}

func resume(ctx context.Context, core *app.Core, command *cli.Command) error {
	suspended, err := core.Directory.Suspended(ctx, auth.Operator())
	if err != nil {
		return err
	}
	held, err := core.Admin.HeldBy(ctx, auth.Operator(), models.PauseEverything, "")
	if err != nil {
		return err
	}
	if suspended.Any() {
		printSuspended(suspended)
	}
	cancel := command.Bool("cancel-held")
	printHeld(held, cancel)
	if (suspended.Any() || len(held) > 0) && !command.Bool("yes") && (!atTerminal() || !confirm(ctx, "Resume?")) {
		return errors.New("nothing was resumed; once the list is right, run the command again with --yes")
	}

	// The pause goes first, so that no agent is let in only to be denied. An admin may have lifted it already.
	_, pauseErr := core.Admin.Resume(ctx, auth.Operator(), admin.Resumption{
		Scope: models.PauseEverything, Shown: new(admin.LastApproval(held)), Cancel: func(*models.Action) bool { return cancel },
	})
	if pauseErr == nil {
		fmt.Println("The pause on everything is lifted. Any on an agent or a tool stays.")
	} else if !errors.Is(pauseErr, api.ProblemNotFound) {
		return pauseErr
	}
	reinstated, err := core.Directory.Reinstate(ctx, auth.Operator())
	switch {
	case err != nil:
		return err
	case reinstated:
		fmt.Println("The credentials from the backup work again, except those that you ended.")
	case pauseErr != nil:
		return errors.New("there is no pause on everything; lift one on an agent or a tool in the console")
	}
	return nil
}

func printHeld(held []*models.Action, cancel bool) {
	switch {
	case len(held) == 0:
		return
	case cancel:
		fmt.Println("These approved actions will be cancelled:")
	default:
		fmt.Println("These approved actions will be checked again, and run, unless another pause covers them or you pass --cancel-held:")
	}
	for _, a := range held {
		what := a.Summary
		if amount := a.Amount(); amount != nil {
			what = money.Format(*amount) + " " + what
		}
		say("  %s %s: %s", a.ID, a.Agent, what)
	}
}

func printSuspended(suspended auth.Suspended) {
	fmt.Println("These credentials are from the backup, which knows nothing of what was revoked after it:")
	for _, agent := range suspended.Agents {
		say("  agent %s (profile %s): key", agent.Name, agent.Profile)
	}
	tokens := map[string][]models.Credential{}
	for _, token := range suspended.Tokens {
		tokens[token.PersonID] = append(tokens[token.PersonID], token)
	}
	for _, person := range suspended.People {
		say("  person %s (%s): %s", person.Email, accessText(person), waysIn(person))
		for _, token := range tokens[person.ID] {
			say("    token %s, created %s %s", auth.TokenID(token), token.CreatedAt.Time().Format(time.DateOnly), token.Label)
		}
	}
	fmt.Print(`First end any that should not work:
  twokey agent revoke NAME, or twokey agent rotate NAME
  twokey user disable EMAIL
  twokey user reset EMAIL, for a password that was changed
  twokey user revoke-token EMAIL TOKEN_ID
`)
}

func accessText(person *models.Person) string {
	text := fmt.Sprintf("roles %v", person.Roles)
	if len(person.Groups) > 0 {
		text += fmt.Sprintf(", groups %v", person.Groups)
	}
	return text
}

// waysIn names the suspended ways of signing in. A provider can let in even someone who has never used it.
func waysIn(person *models.Person) string {
	var ways []string
	if person.PasswordSuspended && person.PasswordHash != "" {
		ways = append(ways, "password")
	}
	if person.Subject != "" {
		return strings.Join(append(ways, "single sign-on at "+person.Issuer), ", ")
	}
	return strings.Join(append(ways, "single sign-on if it is set up"), ", ")
}
