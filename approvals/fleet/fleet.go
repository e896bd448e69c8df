// Package fleet tracks the running workers, and what each can and cannot do.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Live returns the workers that are running.
func Live(ctx context.Context, stored *store.Store) (Workers, error) {
	now, err := stored.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	return LiveAt(stored.DB.Read(ctx), now)
}

// Problem is something in the set-up that keeps actions from ever running.
type Problem struct{ Cause, Remedy string }

// Workers is the workers that are running, in the order of their hosts.
type Workers []models.Worker

// LiveAt is Live for a transaction.
func LiveAt(db *gorm.DB, now models.Instant) (workers Workers, err error) {
	err = db.Where("seen_at > ?", now.Add(-HeartbeatLife)).Order("host, id").Find(&workers).Error
	return workers, err
}

// divided reports whether the workers see different workspaces. One that cannot use its own shares with no one.
func (f Workers) divided() bool {
	stores := map[string]bool{}
	for _, w := range f {
		if w.WorkspaceMarker != "" || w.WorkspaceFault != "" {
			stores[cmp.Or(w.WorkspaceMarker, w.ID)] = true
		}
	}
	return len(stores) > 1
}

// Problems says what keeps the workers from running the policy's tools.
func (f Workers) Problems(inForce *policy.Policy) (problems []Problem) {
	add := func(problem Problem) {
		if !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	for _, problem := range slices.Concat(f.SecretProblems(inForce), f.upstreamProblems(inForce), f.SandboxProblems(inForce)) {
		add(problem)
	}
	var hosts []string
	for _, w := range f {
		hosts = append(hosts, w.Host)
		if w.WorkspaceFault != "" && inForce.UsesWorkspaces() {
			add(Problem{
				Cause:  fmt.Sprintf("The worker on %s cannot keep workspaces: %s.", w.Host, w.WorkspaceFault),
				Remedy: "Set its TWOKEY_DATA_DIR to a folder that it can write to.",
			})
		}
	}
	if f.divided() && inForce.UsesWorkspaces() {
		add(Problem{
			Cause:  fmt.Sprintf("The workers on %s do not share their workspaces, so file and command tools are refused.", strings.Join(slices.Compact(hosts), ", ")),
			Remedy: "Put every worker's TWOKEY_DATA_DIR on the same storage, or run only one worker.",
		})
	}
	return problems
}

// SecretProblems names the workers that lack a variable which the policy uses.
func (f Workers) SecretProblems(inForce *policy.Policy) (problems []Problem) {
	for _, w := range f {
		// Its last report may be about an earlier policy.
		missing := slices.DeleteFunc(slices.Clone(w.MissingSecrets), func(name string) bool { return !slices.Contains(inForce.Secrets, name) })
		if len(missing) > 0 {
			problems = append(problems, Problem{
				Cause:  fmt.Sprintf("The worker on %s lacks %s, which the policy uses.", w.Host, strings.Join(missing, ", ")),
				Remedy: "Set each in the environment of that worker, or of the server that has it inside, and restart it.",
			})
		}
	}
	return slices.Compact(problems)
}

// SandboxProblems names the workers that cannot run the policy's commands.
func (f Workers) SandboxProblems(inForce *policy.Policy) (problems []Problem) {
	for _, w := range f {
		if w.SandboxFault != "" && inForce.RunsCommands() {
			problems = append(problems, Problem{
				Cause:  fmt.Sprintf("Commands are off on %s, since the sandbox does not work there: %s.", w.Host, w.SandboxFault),
				Remedy: w.SandboxRemedy + " Then restart Twokey there.",
			})
		}
	}
	return slices.Compact(problems)
}

// upstreamProblems says which upstreams are down, and where the policy does not fit their tools.
func (f Workers) upstreamProblems(inForce *policy.Policy) (problems []Problem) {
	for _, u := range inForce.Upstreams() {
		for _, w := range f {
			if fault := w.UpstreamFaults[u.Name]; fault != "" {
				problems = append(problems, Problem{
					Cause:  fmt.Sprintf("The upstream %s is down on %s: %s", u.Name, w.Host, words.Sentence(fault)),
					Remedy: "Check its entry under upstreams, and the worker's log. Twokey keeps trying.",
				})
			}
		}
	}
	for _, mismatch := range inForce.Mismatches {
		problems = append(problems, Problem{
			Cause:  fmt.Sprintf("Line %d of the policy does not fit an upstream's tools. %s", mismatch.Line, words.Sentence(mismatch.Cause)),
			Remedy: "Mend the policy or the upstream. If no agent needs a tool that is left out, name it in deny_tools.",
		})
	}
	return problems
}
