// Command twokey is the operator's tool. Apart from `actions`, `hook` and `policy propose`,
// it works on the database directly, whether or not a server is running.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/cmd/internal/hook"
	"github.com/twokey/twokey/internal/program"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "hook" {
		// It has no use for the deployment's settings.
		hook.Main(&cli.Command{Name: "twokey", Commands: []*cli.Command{hook.Command()}})
		return
	}
	o := &operator{}
	program.Main(&cli.Command{
		Name:    "twokey",
		Usage:   "manage a Twokey deployment",
		Flags:   o.Flags(),
		Suggest: true,
		Commands: []*cli.Command{
			o.initCommand(), o.doctorCommand(), o.policyCommand(), o.userCommand(), o.agentCommand(), o.actionsCommand(), o.exportCommand(),
			o.auditCommand(), o.eraseCommand(), o.backupCommand(), o.restoreCommand(), o.resumeCommand(), o.migrateCommand(), o.secretCommand(),
			hook.Command(),
		},
	})
}

// operator holds the settings that every command shares.
type operator struct{ app.Settings }

// coreAction is a command's work on an open deployment.
type coreAction func(context.Context, *app.Core, *cli.Command) error

// withCore returns the action of a command that works on an existing deployment.
func (o *operator) withCore(run coreAction) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		if err := o.requireDeployment(); err != nil {
			return err
		}
		return o.settingUp(run)(ctx, command)
	}
}

// settingUp is withCore for a command that sets a deployment up if there is none.
func (o *operator) settingUp(run coreAction) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		core, err := app.Open(ctx, o.Settings, o.Logger())
		if err != nil {
			return err
		}
		return errors.Join(run(ctx, core, command), core.Close())
	}
}

// requireDeployment keeps a command that was run in the wrong folder from setting up a new database, and answering for that.
func (o *operator) requireDeployment() error {
	if _, err := os.Stat(app.DatabaseFile(o.DataDir)); err != nil && o.DatabaseURL == "" {
		return fmt.Errorf("there is no deployment here (%w); set --data-dir or --database-url", err)
	}
	return nil
}

// requireEmbedded is requireDeployment for a command that does not apply to PostgreSQL.
func (o *operator) requireEmbedded(otherwise string) cli.BeforeFunc {
	return func(ctx context.Context, _ *cli.Command) (context.Context, error) {
		if o.DatabaseURL != "" {
			return ctx, errors.New("this is for the embedded database, but TWOKEY_DATABASE_URL is set; " + otherwise)
		}
		return ctx, o.requireDeployment()
	}
}

// secretPlace says where the secret is, and never what it is.
func (o *operator) secretPlace() string {
	if o.Secret != "" {
		return "which is in TWOKEY_SECRET"
	}
	return "which is in " + app.SecretFile(o.DataDir)
}
