package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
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

func (o *operator) backupCommand() *cli.Command {
	return &cli.Command{
		Name:      "backup",
		Usage:     "copy the embedded database to a new file, also while the server runs",
		ArgsUsage: "FILE",
		Before:    o.requireEmbedded("back PostgreSQL up with pg_dump"),
		Action: o.withCore(func(ctx context.Context, core *app.Core, command *cli.Command) error {
			file := command.Args().First()
			report, err := core.Backup(ctx, file)
			if err != nil {
				return err
			}
			fmt.Printf("Wrote %s. The copy is sound, and its audit log of %d events verifies.\n", file, report.Sealed+report.Unsealed)
			fmt.Printf("It cannot be restored without the present secret, %s. Keep that apart from it.\n", o.secretPlace())
			fmt.Printf("It does not hold the policy file, or the agents' files in %s.\n", filepath.Join(o.DataDir, "workspaces"))
			return nil
		}),
	}
}

func (o *operator) restoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "put a backup to use, paused, so that nothing in it runs a second time",
		ArgsUsage: "FILE",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "in-place", Usage: "take no file, but the database that is set: after pg_restore, or to go back on a migration"},
			&cli.BoolFlag{Name: "unverified", Usage: "go on even if its audit log does not verify"},
		},
		ArgValidator: func(_ context.Context, command *cli.Command) error {
			if command.NArg() > 1 || command.Bool("in-place") == command.Args().Present() {
				return errors.New("name one backup, or give --in-place, but not both")
			}
			return nil
		},
		Action: o.restore,
	}
}

func (o *operator) restore(ctx context.Context, command *cli.Command) (err error) {
	var restored app.Restored
	switch {
	case command.Bool("in-place"):
		if err := o.requireDeployment(); err != nil {
			return err
		}
		restored, err = app.RestoreInPlace(ctx, o.Settings, command.Bool("unverified"))
	case o.DatabaseURL != "":
		return errors.New("a file restores the embedded database, but TWOKEY_DATABASE_URL is set; use pg_restore, and then `twokey restore --in-place`")
	default:
		restored, err = app.Restore(ctx, o.Settings, command.Args().First(), command.Bool("unverified"))
	}
	if err != nil {
		return err
	}
	fmt.Println("The database is restored, and everything is paused. Sessions, links and grants have ended.")
	fmt.Println("Its keys, tokens, passwords and single sign-on do not work until you resume.")
	if !restored.LastEvent.IsZero() {
		fmt.Printf("It knows of nothing after %s.\n", restored.LastEvent.Format(time.RFC3339))
	}
	for _, id := range restored.Unknown {
		fmt.Printf("  %s was on its way to running. It is now unknown, for a person to resolve.\n", id)
	}
	for _, id := range restored.Pending {
		fmt.Printf("  %s is pending with its votes, and warns reviewers that it may have run.\n", id)
	}
	fmt.Print(`
Next:
  1. Make sure that no other copy of this deployment is running.
  2. Find in your tools' own records what has run since. An agent's retry of that would be sent again.
  3. Run ` + "`twokey resume`" + `. It lists the backup's credentials, so that you can first end those that lost access since.
`)
	return nil
}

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
		for _, link := range suspended.SlackLinks {
			if user := auth.SlackUserOf(link); link.PersonID == person.ID {
				say("    Slack member %s of %s, linked %s", user.ID, user.Workspace, link.CreatedAt.Time().Format(time.DateOnly))
			}
		}
		for _, key := range suspended.Passkeys {
			if key.PersonID == person.ID {
				say("    passkey %s, added %s %s", key.Key().Fingerprint(), key.CreatedAt.Time().Format(time.DateOnly), key.Label)
			}
		}
	}
	fmt.Print(`First end any that should not work:
  twokey agent revoke NAME, or twokey agent rotate NAME
  twokey user disable EMAIL
  twokey user reset EMAIL, for a password that was changed or a passkey or Slack link that was removed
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
