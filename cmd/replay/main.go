// Command replay sends a recording of retail tool calls through a throwaway deployment. Run it from the checkout.
package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/harness/replay"
	"github.com/twokey/twokey/internal/program"
	"github.com/twokey/twokey/internal/throwaway"
)

func main() {
	program.Main(&cli.Command{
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

func run(ctx context.Context, command *cli.Command) error {
	recording, err := replay.Load(command.Args().First())
	if err != nil {
		return err
	}
	return throwaway.WithPrograms(ctx, "", func(bin string) error {
		report, err := replay.Run(ctx, replay.Setup{Bin: bin, Policy: command.String("policy"), Distributed: command.Bool("distributed")}, recording)
		if err != nil {
			return err
		}
		report.Print(os.Stdout)
		return report.Check()
	})
}
