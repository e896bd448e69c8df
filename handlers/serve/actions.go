package serve

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
)

const maxWait = 60 * time.Second

// Parked reports whether an action waits for a person, or is done.
func Parked(status api.Status) bool { return status == api.StatusPending || status.Done() }

// decided reports whether an action has been approved, or never will be.
func decided(status api.Status) bool {
	return status != api.StatusSubmitted && status != api.StatusPending
}

// Wait is a long poll's length and what it waits for.
type Wait struct {
	Length time.Duration
	Goal   store.Goal
}

// WaitOf reads a request's wait and until.
func WaitOf(c *gin.Context) (Wait, error) {
	w := Wait{Goal: store.Goal{Status: api.Status.Done}}
	switch c.Query("until") {
	case "", "done":
	case "pending":
		w.Goal.Status = Parked
	case "approved":
		w.Goal.Status = decided
	case "question":
		w.Goal.Question = true
	default:
		return w, api.Problemf(api.ProblemInvalidParameter, `until must be "pending", "approved", "question" or "done".`)
	}
	if text := c.Query("wait"); text != "" {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil || seconds < 0 || math.IsNaN(seconds) {
			return w, api.Problemf(api.ProblemInvalidParameter, "wait must be a number of seconds from 0 to %.0f.", maxWait.Seconds())
		}
		w.Length = time.Duration(min(seconds, maxWait.Seconds()) * float64(time.Second))
	}
	return w, nil
}

// Await ends early if the client leaves or the server stops. At the limit of waiters, it refuses only what would have to wait.
func (s *Server) Await(c *gin.Context, caller auth.Caller, id string, w Wait) (*models.Action, error) {
	return s.await(c, caller, id, w, func(patience <-chan struct{}) (*models.Action, error) {
		return s.Store.Wait(c.Request.Context(), caller, id, w.Goal, patience)
	})
}

func (s *Server) await(
	c *gin.Context, caller auth.Caller, id string, w Wait, wait func(patience <-chan struct{}) (*models.Action, error),
) (*models.Action, error) {
	release, refusal := s.HoldWaiter(caller)
	if refusal != nil {
		if action, err := s.Store.Get(c.Request.Context(), caller, id); err != nil || w.Goal.Reached(action) {
			return action, err
		}
		return nil, refusal
	}
	defer release()
	patience, cancel := context.WithTimeout(c.Request.Context(), w.Length)
	defer cancel()
	defer context.AfterFunc(s.Stopping, cancel)()
	return wait(patience.Done())
}

// AwaitStored is Await after a change has committed. An error now would invite the client to make it again, so it is dropped.
func (s *Server) AwaitStored(c *gin.Context, caller auth.Caller, action *models.Action, w Wait) *models.Action {
	if w.Length == 0 {
		return action
	}
	later, _ := s.await(c, caller, action.ID, w, func(patience <-chan struct{}) (*models.Action, error) {
		return s.Store.WaitAfter(c.Request.Context(), caller, action, w.Goal, patience)
	})
	return cmp.Or(later, action)
}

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
