package app

import (
	"context"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/twokey/twokey/app/metrics"
	"github.com/twokey/twokey/approvals/fleet"
)

// firstHeartbeat is how long the worker inside a server may take to report, with its test of the sandbox.
const firstHeartbeat = 30 * time.Second

// listenForMetrics returns nil if no metrics are to be served.
func (s Settings) listenForMetrics(ctx context.Context) (net.Listener, error) {
	if s.MetricsListen == "" {
		return nil, nil
	}
	return listen(ctx, s.MetricsListen, "--metrics-listen")
}

func (c *Core) serveMetrics(ctx context.Context, listener net.Listener) error {
	if listener == nil {
		return nil
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", metrics.Handler(c.Reports.Vitals, c.queue.Ping, c.log))
	// These hold stacks and sizes, and no data. The rest of pprof would show the command line.
	routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	routes.Handle("GET /debug/pprof/heap", pprof.Handler("heap"))
	c.log.Info("metrics are served", "url", "http://"+listener.Addr().String()+"/metrics")
	return Serve(ctx, listener, routes, c.log)
}

// noWorker returns the console's test for a missing worker. One that starts with the server is not missed before it can report.
func (s *Server) noWorker() func(context.Context) (bool, error) {
	started := time.Now()
	return func(ctx context.Context) (bool, error) {
		if s.settings.RedisURL == "" && time.Since(started) < firstHeartbeat {
			return false, nil
		}
		workers, err := fleet.Live(ctx, s.Store)
		return len(workers) == 0, err
	}
}
