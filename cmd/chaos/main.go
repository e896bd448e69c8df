// Command chaos runs Twokey through races and faults, and checks its promises. Run it from the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/harness/chaos"
	"github.com/twokey/twokey/internal/program"
	"github.com/twokey/twokey/internal/throwaway"
)

var (
	parts       = map[string]func(context.Context, chaos.Setup) error{"storm": chaos.Storm, "scenarios": chaos.Scenarios, "mutants": chaos.Mutants}
	deployments = map[string][]bool{"both": {true, false}, "distributed": {true}, "embedded": {false}}
)

func main() {
	program.Main(&cli.Command{
		Name:      "chaos",
		Usage:     "run throwaway deployments on loopback through races and faults",
		ArgsUsage: "[storm|scenarios|mutants]...",
		Flags: []cli.Flag{
			&cli.Uint64Flag{Name: "seed", Value: rand.Uint64N(1e9), DefaultText: "a new one", Usage: "the `number` that fixes the actions and the faults"},
			&cli.IntFlag{Name: "actions", Value: 5000, Usage: "the `number` of actions in each storm"},
			&cli.IntFlag{Name: "round", Value: chaos.DefaultRound, Usage: "every fault strikes once in this `number` of actions"},
			&cli.StringFlag{Name: "deployment", Value: "both", Usage: "the `kind` to run: distributed, embedded or both"},
			&cli.StringFlag{Name: "bin", Usage: "run the programs in this `folder`, and build only the mutants"},
			&cli.StringFlag{Name: "log", Usage: "keep what the servers and workers print in this `file`"},
		},
		Action: run,
	})
}

func run(ctx context.Context, command *cli.Command) (err error) {
	setup := chaos.Setup{Seed: command.Uint64("seed"), Actions: command.Int("actions"), Round: command.Int("round"), Out: os.Stdout, Log: io.Discard}
	names, kinds := command.Args().Slice(), deployments[command.String("deployment")]
	switch i := slices.IndexFunc(names, func(name string) bool { return parts[name] == nil }); {
	case i >= 0:
		return fmt.Errorf("there is no part %q; choose from storm, scenarios and mutants", names[i])
	case kinds == nil:
		return errors.New("--deployment must be distributed, embedded or both")
	case setup.Actions < 1, setup.Round < 1:
		return errors.New("--actions and --round must be at least 1")
	case len(names) == 0:
		names = []string{"storm", "scenarios", "mutants"}
	}
	if path := command.String("log"); path != "" {
		log, createErr := os.Create(path)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, log.Close()) }()
		setup.Log = log
	}
	return throwaway.WithPrograms(ctx, command.String("bin"), func(bin string) error {
		setup.Bin = bin
		return runParts(ctx, setup, names, kinds)
	})
}

// runParts goes on after a part that fails.
func runParts(ctx context.Context, setup chaos.Setup, names []string, kinds []bool) (err error) {
	for _, name := range names {
		for i, distributed := range kinds {
			// The mutants test the checker, and one deployment does for that.
			if setup.Distributed = distributed; ctx.Err() == nil && (name != "mutants" || i == 0) {
				err = errors.Join(err, parts[name](ctx, setup))
			}
		}
	}
	return errors.Join(err, ctx.Err())
}
