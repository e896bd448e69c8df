// Command twokey is the operator's tool. Apart from `actions`, it works on the database directly, whether or not a server is running.
package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
)

// operator holds the settings that every command shares.
type operator struct{ app.Settings }

func main() {
	o := &operator{}
	app.Main(&cli.Command{
		Name:     "twokey",
		Usage:    "manage a Twokey deployment",
		Flags:    o.Flags(),
		Suggest:  true,
		Commands: append([]*cli.Command{o.initCommand(), o.doctorCommand(), o.policyCommand(), o.userCommand(), o.agentCommand(), o.actionsCommand(), o.exportCommand()}, append(o.auditCommands(), o.dataCommands()...)...),
	})
}

// withCore returns a command's action, which gets exactly n arguments and an open deployment.
func (o *operator) withCore(n int, run func(context.Context, *app.Core, *cli.Command) error) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		if _, err := app.Arguments(command, n, n); err != nil {
			return err
		}
		core, err := app.Open(ctx, o.Settings, o.Logger())
		if err != nil {
			return err
		}
		return errors.Join(run(ctx, core, command), core.Close())
	}
}
