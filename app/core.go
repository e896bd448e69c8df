package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/reports"
	actionstore "github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// Core is what every Twokey process has, whichever deployment it is part of.
type Core struct {
	serve.Services
	DB        *models.DB
	Audit     *audit.Log
	Directory *auth.Directory
	Reports   *reports.Service

	settings  Settings
	store     *store
	queue     queue.Queue
	log       *slog.Logger
	retention time.Duration
}

// Open connects to the deployment, and sets it up or migrates it if need be.
func Open(ctx context.Context, settings Settings, log *slog.Logger) (_ *Core, err error) {
	if err := settings.check(); err != nil {
		return nil, err
	}
	retention, err := settings.retention()
	if err != nil {
		return nil, err
	}
	signIn, err := settings.SignIn.options()
	if err != nil {
		return nil, err
	}
	signIn.Slack = settings.Slack.on()
	stored, err := openStore(ctx, settings, shared)
	if err != nil {
		return nil, err
	}
	keys := stored.keys
	core := &Core{settings: settings, log: log, queue: queue.NewLocal(), retention: retention}
	core.store, core.DB, core.Audit = stored, stored.db, stored.audit
	err = stored.requireLive()
	if err == nil && settings.RedisURL != "" {
		core.queue, err = queue.NewRedis(ctx, settings.redis(), stored.queueName(), log)
	}
	if err != nil {
		return nil, errors.Join(err, stored.close())
	}
	core.Directory = auth.New(core.DB, core.Audit).With(signIn)
	core.Services = serve.NewServices(actionstore.New(core.DB, core.Audit, keys, core.queue), core.Directory)
	core.Store.LogMoves(log)
	core.Actions.LimitOpenActions(cmp.Or(settings.Limits.OpenActions, approvals.DefaultMaxOpen))
	if settings.policyNeedsApproval() {
		core.Requests.RequirePolicyApproval()
	}
	core.Reports = reports.New(core.Store)
	if err := core.Admin.SeatStoredVotes(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("work out which of the stored votes counted: %w", err), core.Close())
	}
	return core, nil
}

// Close disconnects.
func (c *Core) Close() error { return errors.Join(c.queue.Close(), c.store.close()) }

// announceStop says why a process that was asked to stop may take its time.
func (c *Core) announceStop(ctx context.Context) (cancel func() bool) {
	return context.AfterFunc(ctx, func() {
		c.log.Info("stopping once the work under way is done; a second signal ends the process at once")
	})
}

func (c *Core) health() handlers.Health {
	return handlers.Health{Database: c.DB.Ping, Queue: c.queue.Ping, Workspaces: c.workspaces()}
}

func (s Settings) redis() queue.Redis { return queue.Redis{URL: s.RedisURL, CAFile: s.RedisCA} }
