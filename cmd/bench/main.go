// Command bench measures Twokey against its speed targets. Run it from the checkout, on an idle Linux machine.
package main

import (
	"context"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/harness/bench"
	"github.com/twokey/twokey/internal/program"
	"github.com/twokey/twokey/internal/throwaway"
)

func main() {
	program.Main(&cli.Command{
		Name:      "bench",
		Usage:     "measure throwaway deployments on loopback against the speed targets",
		ArgsUsage: "[" + strings.Join(bench.Names(), "|") + "]...",
		Flags: []cli.Flag{
			&cli.FloatFlag{Name: "scale", Value: 1, Usage: "multiply sizes and durations by `factor`; the targets are meant for 1"},
			&cli.StringFlag{Name: "bin", Usage: "measure the programs in this `folder`, and build none"},
			&cli.StringFlag{Name: "profiles", Usage: "save the programs' profiles of the lifecycle load in this `folder`, which is created"},
		},
		Action: run,
	})
}

func run(ctx context.Context, command *cli.Command) error {
	return throwaway.WithPrograms(ctx, command.String("bin"), func(bin string) error {
		setup := bench.Setup{Bin: bin, Scale: command.Float("scale"), Profiles: command.String("profiles"), Out: os.Stdout}
		return bench.Run(ctx, setup, command.Args().Slice())
	})
}
