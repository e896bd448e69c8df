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
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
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

// examples is how many cases of a broken rule are printed.
const examples = 5

func count[Item any](items []Item, match func(Item) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

func missingRaces(r *record) []race {
	return slices.DeleteFunc(slices.Clone(races), func(race race) bool {
		return slices.ContainsFunc(r.actions, func(a *action) bool { return a.race == race.name && a.raced })
	})
}

// checkCoverage refuses a run that kept the rules only because too little happened.
func checkCoverage(r *record, faults []fault) (err error) {
	for _, race := range missingRaces(r) {
		err = errors.Join(err, fmt.Errorf("the run proves too little: %q never happened", race.name))
	}
	for _, fault := range faults {
		if !slices.ContainsFunc(r.faults, func(s strike) bool { return s.fault == fault.name }) {
			err = errors.Join(err, fmt.Errorf("the run proves too little: %q never happened", fault.name))
		}
	}
	if len(r.ledger)*5 < len(r.actions) {
		err = errors.Join(err, fmt.Errorf("the run proves too little: %d of %d actions took effect", len(r.ledger), len(r.actions)))
	}
	return err
}

func printCounts(out io.Writer, r *record, faults []fault) {
	line := func(name string, n int, remark string) { fmt.Fprintf(out, "  %-44s %5d   %s\n", name, n, remark) }
	fmt.Fprintln(out, "Faults")
	for _, fault := range faults {
		midRequest := count(r.faults, func(s strike) bool { return s.fault == fault.name && s.midRequest })
		line(fault.name, count(r.faults, func(s strike) bool { return s.fault == fault.name }),
			fmt.Sprintf("%d with a request held in the shop", midRequest))
	}
	fmt.Fprintln(out, "Races")
	group := func(name string, match func(*action) bool) {
		actions := slices.DeleteFunc(slices.Clone(r.actions), func(a *action) bool { return !match(a) })
		line(name, len(actions), endings(actions))
	}
	for _, race := range races {
		group(race.name, func(a *action) bool { return a.race == race.name && a.raced })
	}
	fmt.Fprintln(out, "Actions")
	group("all", func(*action) bool { return true })
	group("reviewed more than once", func(a *action) bool { return len(a.reviews) > 1 })
	group("unknown until settled", func(a *action) bool { return a.wasUnknown })
	group("retries that were new actions", func(a *action) bool { return a.unkeyed && a.race == "" })
	group("approved, and out of time", func(a *action) bool { return a.code == api.CodeRunWindowExpired })
	line("effects in the ledger", len(r.ledger), "")
}

func endings(actions []*action) string {
	var parts []string
	for _, status := range append(api.Statuses(), "") {
		if n := count(actions, func(a *action) bool { return a.end == status }); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", cmp.Or(status, "open")))
		}
	}
	return strings.Join(parts, ", ")
}

func (v violations) print(out io.Writer) {
	fmt.Fprintln(out, "Rules")
	for _, rule := range rules {
		if len(v[rule]) == 0 {
			fmt.Fprintf(out, "  held     %s\n", rule)
			continue
		}
		fmt.Fprintf(out, "  BROKEN   %s, %d times\n", rule, len(v[rule]))
		for _, example := range v[rule][:min(len(v[rule]), examples)] {
			fmt.Fprintf(out, "             %s\n", example)
		}
	}
}

func (v violations) err() (err error) {
	for _, rule := range rules {
		if len(v[rule]) > 0 {
			err = errors.Join(err, fmt.Errorf("broken: %s: %s", rule, v[rule][0]))
		}
	}
	return err
}
