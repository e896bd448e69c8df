// Command replay sends a recording of retail tool calls through a throwaway deployment. Run it from the checkout.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/internal/app"
	"github.com/twokey/twokey/internal/demo/replay"
	"github.com/twokey/twokey/internal/throwaway"
)

func main() {
	app.Main(&cli.Command{
		Name:      "replay",
		Usage:     "replay the db.json and actions.jsonl of a folder through a throwaway deployment",
		ArgsUsage: "FOLDER",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "policy", Value: "examples/retail/twokey.yaml", Usage: "the policy `file`"},
			&cli.BoolFlag{Name: "distributed", Usage: "start PostgreSQL, Redis and two workers as well"},
		},
		Action: run,
	})
}

func run(ctx context.Context, command *cli.Command) (err error) {
	args, err := app.Arguments(command, 1, 1)
	if err != nil {
		return err
	}
	recording, err := replay.Load(args[0])
	if err != nil {
		return err
	}
	setup := replay.Setup{Policy: command.String("policy")}
	if setup.Bin, err = os.MkdirTemp("", "twokey-bin-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(setup.Bin)) }()
	if err := throwaway.Build(ctx, setup.Bin); err != nil {
		return err
	}
	if command.Bool("distributed") {
		var postgres, redis *throwaway.Service
		if postgres, err = throwaway.Postgres(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, postgres.Close()) }()
		if redis, err = throwaway.Redis(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, redis.Close()) }()
		setup.DatabaseURL, setup.RedisURL = postgres.URL, redis.URL
	}
	report, err := replay.Run(ctx, setup, recording)
	if err != nil {
		return err
	}
	report.Print(os.Stdout)
	return report.Check()
}
