package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/throwaway"
)

// mutantActions is enough for each mutant to be caught many times over.
const mutantActions = 300

// mutant is the product with one safeguard broken, at build time. The product itself has no switch for that.
type mutant struct {
	name   string
	breaks rule
	edits  []edit
}

// edit replaces a text that must occur exactly once in a package.
type edit struct{ folder, anchor, replacement string }

// prepend puts statements at the start of the function in approvals that has the given signature.
func prepend(signature, statements string) edit {
	return edit{"approvals", signature, signature + "\n" + statements + "\n"}
}

var mutants = []mutant{
	// Jobs may come twice, which is harmless only as long as the second worker respects the first one's claim.
	{"the claim on an action", atMostOnce, []edit{
		{"approvals", "	a := started.After\n", `a := started.After
			w.store.Queue.Enqueue(store.JobRow{ID: a.ID}.Job()); time.Sleep(100*time.Millisecond)` + "\n"},
		prepend("func (w *Worker) resend(ctx context.Context, a *models.Action) error {", `
			if call, ok := storedCall(a, w.store.Keys); ok && a.Lease != "" {
				w.executor.Run(ctx, call, a.IdempotencyKey())
			}`),
	}},
	{"the claim on a target", oneAtATime, []edit{
		prepend("func (d *decision) holdClaims() (blocker string) {", `return ""`),
	}},
	{"the vote count", enoughVotes, []edit{
		{"dualcontrol", "tally.Given > 0 && tally.Missing == 0", "tally.Given > 0"},
	}},
	{"the order of steps", inTurn, []edit{
		{"dualcontrol", "if !r.InOrder() {", "if true {"},
	}},
	{"the wait for an escalation", inTurn, []edit{
		{"dualcontrol", `e.To != "" && waited >= e.After()`, `e.To != ""`},
	}},
	{"the revalidation", sameTarget, []edit{
		{"approvals", `j.newPerson || j.reviewDigest != a.ReviewDigest`, `j.newPerson`},
	}},
	{"the rule for identical payments", paidOnce, []edit{
		prepend("func mustNotRepeat(a *models.Action, once bool) bool {", "return false"),
	}},
	{"the retry of an approved call", approvalKept, []edit{
		prepend("func (c settle) mayRunLater(a *models.Action) bool {", "return false"),
	}},
	{"the retry of the last read", approvalKept, []edit{
		{"approvals", "case a.Reviewed() && d.Now >= deadline,", "case a.Reviewed(), d.Now >= deadline && deadline != 0,"},
	}},
}

// Mutants builds the programs with each safeguard broken in turn, and fails unless the checker reports it.
// It needs Go, and a working folder inside the checkout.
func Mutants(ctx context.Context, setup Setup) (err error) {
	fmt.Fprintf(setup.Out, "== broken on purpose, %s, %d actions each\n", setup.deployment(), mutantActions)
	for _, m := range mutants {
		broken, runErr := m.run(ctx, setup)
		if runErr != nil {
			return fmt.Errorf("break %s: %w", m.name, runErr)
		}
		verdict := "caught"
		if len(broken[m.breaks]) == 0 {
			verdict, err = "MISSED", errors.Join(err, fmt.Errorf("the checker did not notice that %s was broken", m.name))
		}
		fmt.Fprintf(setup.Out, "  %-8s %-32s %4d cases against: %s\n", verdict, m.name, len(broken[m.breaks]), m.breaks)
	}
	return err
}

func (m mutant) run(ctx context.Context, setup Setup) (_ violations, err error) {
	if setup.Bin, err = os.MkdirTemp("", "twokey-mutant-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(setup.Bin)) }()
	if err := m.build(ctx, setup.Bin); err != nil {
		return nil, err
	}
	setup.Actions = mutantActions
	record, err := stage(ctx, setup, func(r *rig) error { return r.storm(ctx, setup, nil) })
	if err != nil {
		return nil, err
	}
	return check(record), nil
}

func (m mutant) build(ctx context.Context, bin string) error {
	sources, err := m.sources(ctx)
	if err != nil {
		return err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range sources {
		overlay.Replace[path] = filepath.Join(bin, fmt.Sprint(len(overlay.Replace), ".go"))
		err = errors.Join(err, os.WriteFile(overlay.Replace[path], []byte(text), 0o600))
	}
	file := filepath.Join(bin, "overlay.json")
	if err := errors.Join(err, os.WriteFile(file, canon.Marshal(overlay), 0o600)); err != nil {
		return err
	}
	return throwaway.Build(ctx, bin, "-overlay", file)
}

// sources returns the edited files by their paths.
func (m mutant) sources(ctx context.Context) (map[string]string, error) {
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return nil, fmt.Errorf("find the checkout: %w", err)
	}
	edited := map[string]string{}
	for _, e := range m.edits {
		if err := e.apply(filepath.Dir(strings.TrimSpace(string(module))), edited); err != nil {
			return nil, err
		}
	}
	return edited, nil
}

func (e edit) apply(root string, edited map[string]string) error {
	entries, err := os.ReadDir(filepath.Join(root, e.folder))
	if err != nil {
		return err
	}
	found := 0
	for _, entry := range entries {
		path := filepath.Join(root, e.folder, entry.Name())
		if filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			continue
		}
		text, ok := edited[path]
		if !ok {
			source, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			text = string(source)
		}
		if n := strings.Count(text, e.anchor); n > 0 {
			found, edited[path] = found+n, strings.Replace(text, e.anchor, e.replacement, 1)
		}
	}
	if found != 1 {
		return fmt.Errorf("%q occurs %d times in %s, and must occur once; mend harness/chaos/mutants.go", e.anchor, found, e.folder)
	}
	return nil
}
