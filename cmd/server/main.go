// Command server serves Twokey's console and API.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/demo"
	"github.com/twokey/twokey/internal/program"
)

func main() {
	var settings app.Settings
	program.Main(&cli.Command{
		Usage: "serve Twokey's console and API, with the worker inside unless a Redis URL is set",
		Flags: append(settings.Flags(), &cli.BoolFlag{
			Name: "demo", Usage: "run on loopback in a temporary folder, with a demo shop, accounts and agent",
		}),
		Action: func(ctx context.Context, command *cli.Command) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			if command.Bool("demo") {
				return demo.Run(ctx, settings.Listen, reload, os.Stdout, app.Settings{}.Logger())
			}
			return serve(ctx, settings, reload)
		},
	})
}

func serve(ctx context.Context, settings app.Settings, reload <-chan os.Signal) (err error) {
	server, err := app.NewServer(ctx, settings, settings.Logger())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	if err := server.Greet(ctx, os.Stdout); err != nil {
		return err
	}
	return server.Run(ctx, reload)
}
