package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// NotFound is the fixture of a target that does not exist.
const NotFound = "not_found"

// Fixtures is a Reader that stands in for the world with what a policy's author supposes of it.
type Fixtures struct {
	// Targets holds canonical documents by target name, and a list of them for an `each` target.
	Targets map[string]jsontext.Value
	// Hooks holds answers by rule name: a whole answer, or its decision alone.
	Hooks map[string]jsontext.Value
	// Earlier holds totals by rule name, in what the rule limits: major units or actions. One left out is zero.
	Earlier map[string]*big.Rat
}

// fixtureError is a fault of the fixtures. It passes for errNotRecalled, so that it never becomes a verdict.
type fixtureError string

func (e fixtureError) Error() string { return string(e) }

func (fixtureError) Is(target error) bool { return target == errNotRecalled }

func badFixture(format string, args ...any) error { return fixtureError(fmt.Sprintf(format, args...)) }

func isNotFound(fixture jsontext.Value) bool { return string(fixture) == `"`+NotFound+`"` }

// readDocument reads document i of a target's n. Fixtures go by name, which a request does not hold.
func readDocument(ctx context.Context, reader Reader, request calls.Request, t *target, i, n int) (calls.Document, error) {
	fixtures, ok := reader.(Fixtures)
	if !ok {
		return reader.Read(ctx, request)
	}
	fixture := fixtures.Targets[t.name]
	if fixture == nil {
		return calls.Document{}, badFixture("the target %s needs a fixture", t.name)
	}
	if t.each != nil {
		var list []jsontext.Value
		if json.Unmarshal(fixture, &list) != nil || len(list) != n {
			return calls.Document{}, badFixture("the fixture of the target %s must be a list of %d, one for each item of `%s`",
				t.name, n, t.each.Source)
		}
		fixture = list[i]
	}
	if isNotFound(fixture) {
		return calls.Document{}, calls.ErrTargetNotFound
	}
	return calls.Document{Body: fixture, ETag: "fixture"}, nil
}

// askHook is readDocument for a rule's hook.
func askHook(ctx context.Context, reader Reader, request calls.Request, r *rule) (calls.Document, error) {
	fixtures, ok := reader.(Fixtures)
	if !ok {
		return reader.Read(ctx, request)
	}
	fixture := fixtures.Hooks[r.name]
	if fixture == nil {
		return calls.Document{}, badFixture("the hook of the rule %s needs an answer", r.name)
	}
	if fixture.Kind() == jsontext.KindString {
		fixture = canon.Marshal(map[string]jsontext.Value{"decision": fixture})
	}
	return calls.Document{Body: fixture}, nil
}

// Read implements Reader, for what is neither a target nor a hook.
func (Fixtures) Read(context.Context, calls.Request) (calls.Document, error) {
	return calls.Document{}, errNotRecalled
}

// Inspect implements Reader. It takes the disk and the network to have no objection.
func (f Fixtures) Inspect(_ context.Context, call calls.Call) (calls.Document, error) {
	if call.File == nil || call.File.Op == calls.ReadFile || call.File.Op == calls.ListDirectory {
		return calls.Document{}, nil
	}
	fixture := f.Targets[calls.FileTarget]
	state := calls.FileState{Exists: !isNotFound(fixture), Size: -1}
	if state.Exists && (fixture.Kind() != jsontext.KindBeginObject || json.Unmarshal(fixture, &state, json.RejectUnknownMembers(true)) != nil) {
		return calls.Document{}, badFixture("the target %s needs a fixture: %s, or the file's text or size, as in {text: hello}", calls.FileTarget, NotFound)
	}
	if state.Size < 0 && state.Text != nil {
		state.Size = int64(len(*state.Text))
	}
	if state.Size = max(state.Size, 0); !state.Exists && call.File.Op == calls.DeleteFile {
		return calls.Document{}, calls.Refusef(api.CodeTargetNotFound, "%s does not exist.", call.File.Path)
	}
	return calls.Document{Body: canon.Marshal(state)}, nil
}

// Totals returns the earlier totals that the fixtures suppose.
func (p *Policy) Totals(f Fixtures) Totals {
	return func(name string, _ Bucket, currency string) (Usage, error) {
		switch total := f.Earlier[name]; {
		case total == nil:
			return Usage{}, nil
		case p.rule(name).over.amount != nil:
			amount, err := money.FromMajor(total, currency)
			if err != nil {
				return Usage{}, badFixture("the earlier total of the rule %s: %v", name, err)
			}
			return Usage{Minor: amount.Minor}, nil
		case !total.IsInt() || total.Cmp(big.NewRat(maxOverCount, 1)) > 0:
			return Usage{}, badFixture("the rule %s counts actions, so its earlier total is a whole number up to %d", name, maxOverCount)
		default:
			return Usage{Count: total.Num().Int64()}, nil
		}
	}
}

// CheckFixtures refuses a name that the policy lacks, since a misspelt fixture would go unused.
func (p *Policy) CheckFixtures(toolName string, f Fixtures) error {
	var targets, hooks, overs []string
	if t := p.tool(toolName); t != nil {
		for _, target := range t.targets {
			targets = append(targets, target.name)
		}
	}
	for _, r := range p.rules {
		if r.hook != nil {
			hooks = append(hooks, r.name)
		}
		if r.over != nil {
			overs = append(overs, r.name)
		}
	}
	return errors.Join(
		among(slices.Sorted(maps.Keys(f.Targets)), targets, "the tool has no target"),
		among(slices.Sorted(maps.Keys(f.Hooks)), hooks, "no rule with a hook is"),
		among(slices.Sorted(maps.Keys(f.Earlier)), overs, "no rule with `over` is"),
	)
}

func among(names, known []string, lack string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s named %q%s", lack, name, yamltree.Suggest(name, known))
		}
	}
	return nil
}

// plainly strips a fixture's fault of the words about reading.
func plainly(err error) error {
	if fault, ok := errors.AsType[fixtureError](err); ok {
		return fault
	}
	return err
}
