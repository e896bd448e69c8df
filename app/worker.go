package app

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/dispatch"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/notifier"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/notify"
)

// RunWorker runs a worker of the distributed deployment until ctx ends.
func RunWorker(ctx context.Context, settings Settings, log *slog.Logger) (err error) {
	if settings.DatabaseURL == "" || settings.RedisURL == "" {
		return errors.New("a worker needs both TWOKEY_DATABASE_URL and TWOKEY_REDIS_URL; without them, the server has its worker inside")
	}
	// The listen address says nothing of where a worker's server is.
	var baseURL string
	if settings.BaseURL != "" {
		if baseURL, err = settings.Origin(); err != nil {
			return err
		}
	}
	core, err := Open(ctx, settings, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, core.Close()) }()
	defer core.announceStop(ctx)()

	metrics, err := settings.listenForMetrics(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if settings.WorkerListen != "" {
		listener, err := listen(ctx, settings.WorkerListen, "--worker-listen")
		if err != nil {
			return err
		}
		probes := http.NewServeMux()
		probes.HandleFunc("GET /healthz", core.health().Live)
		probes.HandleFunc("GET /readyz", core.health().Ready)
		group.Go(func() error { return Serve(ctx, listener, probes, log) })
	}
	group.Go(func() error { return core.serveMetrics(ctx, metrics) })
	log.Info("the worker is running")
	group.Go(func() error { return core.work(ctx, baseURL, os.LookupEnv) })
	return group.Wait()
}

func (c *Core) workspaces() string { return filepath.Join(c.settings.DataDir, "workspaces") }

// EraseWorkspaces removes the private workspaces of what has been erased. In the
// distributed deployment only the workers are sure to have them, so it leaves that to them.
func (c *Core) EraseWorkspaces(ctx context.Context) error {
	if c.settings.DatabaseURL != "" {
		return nil
	}
	return c.Admin.EraseWorkspaces(ctx, executor.PrivateFolders(c.workspaces()))
}

func (c *Core) work(ctx context.Context, baseURL string, secrets func(name string) (string, bool)) error {
	own := []string{c.settings.DataDir, c.settings.Config}
	if c.settings.TLSKey != "" {
		own = append(own, c.settings.TLSKey)
	}
	tools := executor.New(executor.Config{
		Secret: secrets, Workspaces: c.workspaces(), Protected: own, PolicyFolder: filepath.Dir(c.settings.Config),
		Sandbox: sandbox.Bubblewrap{Hidden: own}, Log: c.log,
	})
	defer tools.Close()
	timing := approvals.DefaultTiming()
	timing.Slots = c.settings.Limits.WorkerSlots
	if timing.Retention = c.retention; c.retention > 0 {
		c.log.Info("the payloads of finished actions are erased", "after", c.retention)
	}
	member := fleet.NewMember(c.Store, tools, c.log)
	worker := approvals.NewWorker(c.Store, member, tools, timing, c.log)
	worker.HandleRequests(c.Requests.Process)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return dispatch.Run(running, c.Store, worker, member, timing, c.log) })
	if c.retention > 0 {
		group.Go(func() error { return c.Admin.KeepRetention(running, c.retention, timing.Sweep, c.log) })
	}
	group.Go(func() error {
		return c.Admin.KeepErasingWorkspaces(running, member, tools.PrivateFolders(), timing.Sweep, c.log)
	})
	group.Go(func() error { return c.Reports.KeepFresh(running, c.log) })
	group.Go(func() error {
		return notifier.New(c.Store, notify.NewSender(baseURL, secrets), notifier.DefaultPace(), c.log).Run(running)
	})
	err := group.Wait()

	// The last results were recorded after the sealer stopped.
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := c.Audit.Seal(parting); err != nil {
		c.log.Warn("the last audit events wait for the next worker to seal them", "error", err)
	}
	return err
}
