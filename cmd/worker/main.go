// Command worker authorizes, executes and sweeps, in the distributed deployment.
package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/program"
)

func main() {
	var settings app.Settings
	program.Main(&cli.Command{
		Usage: "authorize, execute and sweep Twokey's actions; needs PostgreSQL and Redis",
		Flags: settings.Flags(),
		Action: func(ctx context.Context, _ *cli.Command) error {
			// A reload meant for the servers must not end a call: workers take the policy from the database.
			signal.Ignore(syscall.SIGHUP)
			return app.RunWorker(ctx, settings, settings.Logger())
		},
	})
}
