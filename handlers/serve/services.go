package serve

import (
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/verify"
)

// Services is what can be done with the actions of one deployment.
type Services struct {
	Store    *store.Store
	Actions  *approvals.Service
	Inbox    *inbox.Service
	Runs     *runs.Service
	Admin    *admin.Service
	Verifier *verify.Service
	Checks   *health.Service
}

// NewServices returns the services over one store.
func NewServices(stored *store.Store) Services {
	actions := approvals.New(stored)
	return Services{
		Store: stored, Actions: actions, Inbox: inbox.New(stored), Runs: runs.New(stored, actions), Admin: admin.New(stored, actions),
		Verifier: verify.New(stored), Checks: health.New(stored),
	}
}
