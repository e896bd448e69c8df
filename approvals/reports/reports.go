// Package reports reads many actions at once: history, exports, insights and the deployment's vitals. It changes none.
package reports

import (
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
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
