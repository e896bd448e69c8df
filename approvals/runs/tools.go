package runs

import (
	"context"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// An agent asks these before it proposes anything.

// Tools returns what the calling agent may propose, in one of its runs if it names one that is open.
func (s *Service) Tools(ctx context.Context, caller auth.Caller, runName string) ([]api.Tool, error) {
	if caller.Agent == nil {
		return nil, api.Problemf(api.ProblemForbidden, "Only an agent has tools.")
	}
	inForce, err := s.listedPolicy(ctx)
	if err != nil {
		return nil, err
	}
	var narrowing api.Narrowing
	run, err := store.RunNamed(s.store.DB.Read(ctx), caller.Origin(), models.Storable(runName))
	if err != nil {
		return nil, err
	}
	if run != nil {
		narrowing = run.Narrowing
	}
	return s.usable(ctx, inForce, inForce.Tools(caller.Agent.Profile, narrowing))
}

// Screen holds a text against the input screen, for a harness that is about to prompt its model. It stores nothing.
func (s *Service) Screen(ctx context.Context, caller auth.Caller, text string) (api.Screening, error) {
	if caller.Agent == nil {
		return api.Screening{}, api.Problemf(api.ProblemForbidden, "Only an agent can have a text screened.")
	}
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		return api.Screening{}, err
	}
	return inForce.Screen("text", text), nil
}

const (
	// firstListing is how long after a policy is published a list of tools waits for its new upstreams.
	firstListing = 5 * time.Second
	listingPoll  = 50 * time.Millisecond
)

// listedPolicy is Policy, but gives a new upstream a moment to list its tools, since many clients ask only once.
func (s *Service) listedPolicy(ctx context.Context) (*policy.Policy, error) {
	for {
		inForce, err := s.store.Policy(ctx)
		if err != nil || !slices.ContainsFunc(inForce.Upstreams(), func(u calls.Upstream) bool { return !inForce.Listed(u) }) {
			return inForce, err
		}
		publication, err := store.LastPublication(s.store.DB.Read(ctx))
		if err != nil {
			return nil, err
		}
		now, err := s.store.DB.Now(ctx)
		if err != nil || now.Sub(publication.PublishedAt) > firstListing || !periodic.Sleep(ctx, listingPoll) {
			return inForce, err
		}
	}
}

// usable leaves out run_shell while workers are running and none of them has a sandbox.
func (s *Service) usable(ctx context.Context, inForce *policy.Policy, tools []api.Tool) ([]api.Tool, error) {
	if !inForce.RunsCommands() {
		return tools, nil
	}
	workers, err := fleet.Live(ctx, s.store)
	if len(workers) > 0 && !slices.ContainsFunc(workers, func(w models.Worker) bool { return w.SandboxFault == "" }) {
		tools = slices.DeleteFunc(tools, func(t api.Tool) bool { return t.Name == calls.CommandTool })
	}
	return tools, err
}
