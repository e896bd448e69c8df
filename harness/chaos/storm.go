// Package chaos runs the built programs through races and faults, on loopback, and judges them
// from a shop's ledger and the clients' own records.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// mostOpen is how many actions a large run keeps open at once.
	mostOpen = 128
	// DefaultRound is Setup.Round unless another is given.
	DefaultRound = 400
	// actionsPerOrder is how many actions, close together in time, share a target.
	actionsPerOrder = 8
	// encores is how often a race that has not come about is tried again.
	encores = 5
	// progressEvery is how many actions go by between two lines of progress.
	progressEvery = 1000
)

// Setup describes a run.
type Setup struct {
	// Bin holds the built programs.
	Bin         string
	Distributed bool
	// Seed fixes the actions, the faults and their order. What meets what is still up to the machine.
	Seed    uint64
	Actions int
	// Round is how many actions go by for every fault to strike once.
	Round int
	// Out gets the report, and Log all that the programs printed.
	Out, Log io.Writer
}

func (s Setup) deployment() string {
	if s.Distributed {
		return "distributed"
	}
	return "embedded"
}

// Storm runs the actions through every race and fault. It fails if a rule is broken, or if the run proves too little.
func Storm(ctx context.Context, setup Setup) error {
	fmt.Fprintf(setup.Out, "== %s, %d actions, seed %d\n", setup.deployment(), setup.Actions, setup.Seed)
	var faults []fault
	record, err := stage(ctx, setup, func(r *rig) error {
		faults = r.faults()
		return r.storm(ctx, setup, faults)
	})
	if err != nil {
		return err
	}
	broken := check(record)
	printCounts(setup.Out, record, faults)
	broken.print(setup.Out)
	return errors.Join(broken.err(), checkCoverage(record, faults))
}

// storm returns when every fault is healed and every action has been seen to its end.
func (r *rig) storm(ctx context.Context, setup Setup, faults []fault) (err error) {
	if err := r.installTrigger(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.db.Close()) }()
	if err := r.playAll(ctx, setup, faults); err != nil {
		return err
	}
	return r.finishStrays(ctx)
}

// playAll spreads the faults over the actions, and holds the actions back for them, so that each strikes under load on any machine.
func (r *rig) playAll(ctx context.Context, setup Setup, faults []fault) error {
	dice := rand.New(rand.NewPCG(setup.Seed, 0))
	round := cmp.Or(setup.Round, DefaultRound)
	schedule := deal(dice, faults, len(faults)*((setup.Actions+round-1)/round))
	var deck []race
	for i, race := range races {
		deck = append(deck, slices.Repeat(races[i:i+1], race.weight)...)
	}

	var plays errgroup.Group
	plays.SetLimit(min(setup.Actions/4+1, mostOpen))
	// Unlike a group's own context, this one outlives the last fault, as the extra refunds do.
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	var strikes errgroup.Group
	strikes.SetLimit(len(r.workers))
	begin := func(race race, order int) {
		p := r.newPlay(fmt.Sprint("order-", order), race.amount, tools[dice.IntN(len(tools))], setup.Seed)
		p.race = race.name
		plays.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			race.begin(p, ctx)
			p.finish(ctx)
			return nil
		})
	}

	struck, began := 0, time.Now()
	for i, race := range deal(dice, deck, setup.Actions) {
		for ; struck < len(schedule) && (struck+1)*setup.Actions <= (i+1)*(len(schedule)+1); struck++ {
			inflict := r.prepare(schedule[struck], dice)
			strikes.Go(func() error {
				err := inflict(ctx)
				if err != nil {
					abort()
				}
				return err
			})
		}
		if !pause(ctx, 5*time.Millisecond) {
			break
		}
		begin(race, i/actionsPerOrder+dice.IntN(4))
		if (i+1)%progressEvery == 0 {
			fmt.Fprintf(setup.Out, "%d actions begun after %s\n", i+1, time.Since(began).Round(time.Second))
		}
	}
	_ = plays.Wait() // A play's trouble is in its record.

	// A fault can take the only few actions that a short run has for a race.
	for encore := range encores {
		var missing []race
		r.note(func(record *record) { missing = missingRaces(record) })
		for i, race := range missing {
			begin(race, setup.Actions+encore*len(races)+i)
		}
		_ = plays.Wait()
	}
	defer r.extras.Wait()
	return strikes.Wait()
}

// deal draws n cards, and goes through the whole deck before it shuffles again.
func deal[Card any](dice *rand.Rand, deck []Card, n int) (cards []Card) {
	for len(cards) < n {
		for _, i := range dice.Perm(len(deck)) {
			cards = append(cards, deck[i])
		}
	}
	return cards[:n]
}
