package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

func (o *operator) userCommand() *cli.Command {
	command := func(name, usage string, run coreAction) *cli.Command {
		return &cli.Command{Name: name, Usage: usage, ArgsUsage: "EMAIL", Action: o.withCore(run)}
	}
	return &cli.Command{
		Name:  "user",
		Usage: "manage people",
		Commands: []*cli.Command{
			{
				Name: "add", Usage: "add a person; without a password, print an invitation link, unless passwords are off", ArgsUsage: "EMAIL",
				Flags:  append(accessFlags(), &cli.BoolFlag{Name: "password-stdin", Usage: "read the password from standard input"}),
				Action: o.settingUp(o.addUser),
			},
			{Name: "list", Usage: "list the people, with their names, roles and groups", Action: o.withCore(listUsers)},
			{
				Name: "change", Usage: "replace a person's roles and groups", ArgsUsage: "EMAIL", Flags: accessFlags(),
				Action: o.withCore(changeUser),
			},
			command("invite", "print a new link with which a person chooses a password", o.newLink((*auth.Directory).Invite)),
			command("reset", "clear a person's password, end their sessions and tokens, and print a new link", o.newLink((*auth.Directory).Reset)),
			command("disable", "end a person's sessions and tokens, and stop their approvals from counting", changeAccess("Disabled", (*auth.Directory).Disable)),
			command("enable", "let a disabled person sign in again", changeAccess("Enabled", (*auth.Directory).Enable)),
			command("confirm", "vouch that a link which an admin saw reached its person", changeAccess("Confirmed", (*auth.Directory).Confirm)),
			command("unlink", "part an account from its identity at the sign-in provider, so that a new one can join it", unlinkUser),
			command("token", "print a new personal API token", printCredential((*auth.Directory).CreateToken)),
			{
				Name: "revoke-token", Usage: "end one personal token, by the id that `twokey resume` lists", ArgsUsage: "EMAIL TOKEN_ID",
				Action: o.withCore(revokeToken),
			},
		},
	}
}

func accessFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "role", Usage: "a `role`: reviewer, auditor or admin; none implies another"},
		&cli.StringSliceFlag{Name: "group", Usage: "a `group` whose seats the person can take"},
	}
}

// accountOf reads the address and the access flags.
func accountOf(command *cli.Command) auth.NewPerson {
	account := auth.NewPerson{Email: command.Args().First(), Groups: command.StringSlice("group")}
	for _, role := range command.StringSlice("role") {
		account.Roles = append(account.Roles, models.Role(strings.ToLower(role)))
	}
	return account
}

func changeUser(ctx context.Context, core *app.Core, command *cli.Command) error {
	account := accountOf(command)
	return changeAccess("Changed the roles and groups of", func(d *auth.Directory, ctx context.Context, by auth.Caller, email string) (*models.Person, error) {
		if err := d.SetAccess(ctx, by, email, account.Roles, account.Groups); err != nil {
			return nil, err
		}
		return d.PersonAt(ctx, email)
	})(ctx, core, command)
}

func (o *operator) addUser(ctx context.Context, core *app.Core, command *cli.Command) error {
	origin, err := o.Origin()
	if err != nil {
		return err
	}
	account := accountOf(command)
	if command.Bool("password-stdin") {
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read the password: %w", err)
		}
		account.Password = new(strings.TrimRight(line, "\r\n"))
	}
	invitation, err := core.Directory.AddPerson(ctx, auth.Operator(), account)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Added %s.\n", auth.NormalizeEmail(account.Email))
	if invitation != "" {
		printInvitation(origin, invitation)
	}
	return nil
}

// issuer is a method of the directory that issues a credential to the person or agent whom it names.
type issuer func(*auth.Directory, context.Context, auth.Caller, string) (string, error)

// printCredential returns a command that has the directory issue a token or a key, and prints that alone.
func printCredential(issue issuer) coreAction {
	return func(ctx context.Context, core *app.Core, command *cli.Command) error {
		credential, err := issue(core.Directory, ctx, auth.Operator(), command.Args().First())
		if err == nil {
			fmt.Println(credential)
		}
		return err
	}
}

// newLink returns a command that has the directory issue an invitation, and prints its link.
func (o *operator) newLink(issue issuer) coreAction {
	return func(ctx context.Context, core *app.Core, command *cli.Command) error {
		origin, err := o.Origin()
		if err != nil {
			return err
		}
		invitation, err := issue(core.Directory, ctx, auth.Operator(), command.Args().First())
		if err == nil {
			printInvitation(origin, invitation)
		}
		return err
	}
}

func listUsers(ctx context.Context, core *app.Core, _ *cli.Command) error {
	people, err := core.Directory.People(ctx, auth.Operator())
	if err != nil {
		return err
	}
	rows := [][]string{{"ADDRESS", "NAME", "STATUS", "ROLES", "GROUPS"}}
	for _, p := range people {
		rows = append(rows, []string{p.Email, p.Name, p.Status(), strings.Join(p.RoleNames(), ","), strings.Join(p.Groups, ",")})
	}
	return printTable(rows)
}

func printInvitation(origin, invitation string) {
	fmt.Fprintf(os.Stderr, "They choose a password at this link. It works once, for %.0f hours:\n", auth.InvitationLifetime.Hours())
	fmt.Printf("%s/invitations/%s\n", origin, invitation)
}

// changeAccess returns a command that has the directory change what a person may do, and has their votes counted again.
func changeAccess(done string, change func(*auth.Directory, context.Context, auth.Caller, string) (*models.Person, error)) coreAction {
	return func(ctx context.Context, core *app.Core, command *cli.Command) error {
		person, err := change(core.Directory, ctx, auth.Operator(), command.Args().First())
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "%s %s.\n", done, person.Email)
		return core.Admin.Recount(ctx, person)
	}
}

func unlinkUser(ctx context.Context, core *app.Core, command *cli.Command) error {
	err := core.Directory.Unlink(ctx, auth.Operator(), command.Args().First())
	if err != nil {
		return err
	}
	email := auth.NormalizeEmail(command.Args().First())
	fmt.Fprintf(os.Stderr, "Unlinked %s.\n", email)
	return core.Admin.Recount(ctx, &models.Person{Email: email})
}

func revokeToken(ctx context.Context, core *app.Core, command *cli.Command) error {
	err := core.Directory.RevokeToken(ctx, auth.Operator(), command.Args().Get(0), command.Args().Get(1))
	if err == nil {
		fmt.Fprintln(os.Stderr, "Revoked the token.")
	}
	return err
}
