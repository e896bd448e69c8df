// Package reports reads many actions at once: history, exports, insights and the deployment's vitals. It changes none.
package reports

import (
	"context"
	"log/slog"
	"time"

	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const (
	tendEvery = 500 * time.Millisecond
	// settleTime is how long reports read new or changed actions as they are, before their segment is built.
	settleTime = 30 * time.Second
)

// Service reports on the actions of a deployment.
type Service struct {
	store *store.Store
	db    *models.DB
	audit *audit.Log
}

// New returns the reports on a store's actions.
func New(stored *store.Store) *Service {
	return &Service{store: stored, db: stored.DB, audit: stored.Audit}
}

// Tend keeps the segments up to date until ctx ends. Any number of processes may run it.
func (s *Service) Tend(ctx context.Context, log *slog.Logger) error {
	return periodic.Repeat(ctx, log, tendEvery, "prepare the reports", func(ctx context.Context) error { return s.TendSegments(ctx, settleTime) })
}
