// Package approvals is the life of an action. No other code changes one.
//
// Service is what people and agents can do, and Worker what happens in between. Each of their steps is a Command,
// and Decide says what comes of it, with no I/O. The store loads what a command needs, and commits what was decided.
//
// To follow one refund, read submit.go, then check.go and vote.go, and then worker.go and outcome.go.
package approvals

import (
	"context"
	"strings"

	"github.com/twokey/twokey/approvals/internal/admission"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
)

// DefaultMaxOpen is how many actions of one agent may be open at once.
const DefaultMaxOpen = admission.DefaultMaxOpen

// Service submits and decides actions. Every operation takes its caller, and authorizes and audits below HTTP.
type Service struct {
	store  *store.Store
	limits *admission.Limits
}

// New returns the service of a deployment.
func New(stored *store.Store) *Service { return &Service{store: stored, limits: admission.New(stored)} }

// LimitOpenActions replaces DefaultMaxOpen. Call it before the service is shared.
func (s *Service) LimitOpenActions(most int) { s.limits.SetMaxOpen(most) }

// requestFor returns the request that has the store run a command on an action. No agent can put its own first.
func requestFor(id string, command Command) store.Request {
	return store.Request{
		ActionID: id, Tenant: command.actor(), Urgent: !strings.HasPrefix(command.actor(), "agent:"), Needs: command.needs,
		Decide: func(state store.State, facts store.Facts) (store.Change, error) { return Decide(state, facts, command) },
	}
}

// apply runs a command, and returns the action as it was committed.
func (s *Service) apply(ctx context.Context, id string, command Command) (*models.Action, error) {
	result, err := s.store.Apply(ctx, requestFor(id, command))
	if err != nil {
		return nil, err
	}
	return result.After, nil
}

// applyIn runs a command on each of some actions, in a caller's transaction. Call committed once that has.
func (s *Service) applyIn(tx *models.Tx, ids []string, command Command) (results []store.Result, committed func(), err error) {
	return s.store.ApplyIn(tx, lists.Map(ids, func(id string) store.Request { return requestFor(id, command) })...)
}
