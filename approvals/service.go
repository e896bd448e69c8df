// Package approvals is the life of an action: the state machine and its transactions.
// No other code changes an action.
//
// Service is what people and agents can do, and Worker what happens in between.
// Every operation takes its caller explicitly, and authorizes and audits below HTTP.
package approvals

import (
	"log/slog"

	"github.com/twokey/twokey/approvals/internal/admission"
	"github.com/twokey/twokey/approvals/store"
)

// Service submits and decides actions.
type Service struct {
	store  *store.Store
	limits *admission.Limits
	// moveLog is told of each change of status.
	moveLog *slog.Logger
}

// DefaultMaxOpen is how many actions of one agent may be open at once.
const DefaultMaxOpen = admission.DefaultMaxOpen

// New returns the service of a deployment.
func New(stored *store.Store) *Service {
	return &Service{store: stored, limits: admission.New(stored), moveLog: slog.New(slog.DiscardHandler)}
}
