package approvals

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// fleet is the workers that are running, in the order of their hosts.
type fleet []models.Worker

func (s *Service) liveWorkers(ctx context.Context) (fleet, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	return fleetAt(s.db.Read(ctx), now)
}

// LiveWorkers returns how many workers are running.
func (s *Service) LiveWorkers(ctx context.Context) (int, error) {
	workers, err := s.liveWorkers(ctx)
	return len(workers), err
}

func fleetAt(db *gorm.DB, now models.Instant) (workers fleet, err error) {
	err = db.Where("seen_at > ?", now.Add(-heartbeatLife)).Order("host, id").Find(&workers).Error
	return workers, err
}

// usable leaves out run_shell while workers are running and none of them has a sandbox.
func (s *Service) usable(ctx context.Context, inForce *policy.Policy, tools []api.Tool) ([]api.Tool, error) {
	if !inForce.RunsCommands() {
		return tools, nil
	}
	workers, err := s.liveWorkers(ctx)
	if len(workers) > 0 && !slices.ContainsFunc(workers, func(w models.Worker) bool { return w.SandboxFault == "" }) {
		tools = slices.DeleteFunc(tools, func(t api.Tool) bool { return t.Name == policy.CommandTool })
	}
	return tools, err
}

// divided reports whether the workers see different workspaces. One that cannot use its own shares with no one.
func (f fleet) divided() bool {
	stores := map[string]bool{}
	for _, w := range f {
		if w.WorkspaceMarker != "" || w.WorkspaceFault != "" {
			stores[cmp.Or(w.WorkspaceMarker, w.ID)] = true
		}
	}
	return len(stores) > 1
}

// gaps says what keeps the workers from running the policy's tools.
func (f fleet) gaps(inForce *policy.Policy) (gaps []Gap) {
	add := func(gap Gap) {
		if !slices.Contains(gaps, gap) {
			gaps = append(gaps, gap)
		}
	}
	for _, gap := range slices.Concat(f.secretGaps(inForce), f.upstreamGaps(inForce), f.sandboxGaps(inForce)) {
		add(gap)
	}
	var hosts []string
	for _, w := range f {
		hosts = append(hosts, w.Host)
		if w.WorkspaceFault != "" && inForce.UsesWorkspaces() {
			add(Gap{
				fmt.Sprintf("The worker on %s cannot keep workspaces: %s.", w.Host, w.WorkspaceFault),
				"Set its TWOKEY_DATA_DIR to a folder that it can write to.",
			})
		}
	}
	if f.divided() && inForce.UsesWorkspaces() {
		add(Gap{
			fmt.Sprintf("The workers on %s do not share their workspaces, so file and command tools are refused.", strings.Join(slices.Compact(hosts), ", ")),
			"Put every worker's TWOKEY_DATA_DIR on the same storage, or run only one worker.",
		})
	}
	return gaps
}

func (f fleet) secretGaps(inForce *policy.Policy) (gaps []Gap) {
	for _, w := range f {
		// Its last report may be about an earlier policy.
		missing := slices.DeleteFunc(slices.Clone(w.MissingSecrets), func(name string) bool { return !slices.Contains(inForce.Secrets, name) })
		if len(missing) > 0 {
			gaps = append(gaps, Gap{
				fmt.Sprintf("The worker on %s lacks %s, which the policy uses.", w.Host, strings.Join(missing, ", ")),
				"Set each in the environment of that worker, or of the server that has it inside, and restart it.",
			})
		}
	}
	return slices.Compact(gaps)
}

func (f fleet) sandboxGaps(inForce *policy.Policy) (gaps []Gap) {
	for _, w := range f {
		if w.SandboxFault != "" && inForce.RunsCommands() {
			gaps = append(gaps, Gap{
				fmt.Sprintf("Commands are off on %s, since the sandbox does not work there: %s.", w.Host, w.SandboxFault),
				w.SandboxRemedy + " Then restart Twokey there.",
			})
		}
	}
	return slices.Compact(gaps)
}
