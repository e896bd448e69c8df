package serve

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
)

// Describe returns an action as a reply shows it to the caller. It is replayed if a call got an earlier call's result.
func (s *Server) Describe(ctx context.Context, caller auth.Caller, action *models.Action, replayed bool) api.Action {
	described := []api.Action{describe.For(caller, action, s.BaseURL)}
	if replayed {
		described[0] = describe.Replayed(described[0])
	}
	s.Complete(ctx, caller, described)
	return described[0]
}

// Complete adds what is worked out for each reply. A reply goes without a part if
// need be, since an error after a change would invite the client to make it again.
func (s *Server) Complete(ctx context.Context, caller auth.Caller, actions []api.Action) {
	if err := s.Runs.AddBudgets(ctx, caller, actions); err != nil && ctx.Err() == nil {
		s.Log.Warn("a reply lacks its run's budget", "error", err)
	}
	if err := s.Inbox.AddEarlierOutcomes(ctx, caller, actions); err != nil && ctx.Err() == nil {
		s.Log.Warn("a reply lacks the outcome of the action that it may repeat", "error", err)
	}
	for i, action := range actions {
		actions[i].ToolResult = toolcall.Result(action)
	}
}
