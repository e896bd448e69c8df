package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
)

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
