package approvals

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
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
	run, err := runNamed(s.db.Read(ctx), caller.Agent.Name, models.Storable(runName))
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
	inForce, err := s.Policy(ctx)
	if err != nil {
		return api.Screening{}, err
	}
	return inForce.Screen("text", text), nil
}
