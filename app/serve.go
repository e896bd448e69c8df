package app

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/twokey/twokey/app/metrics"
)

const shutdownTimeout = 15 * time.Second

func listen(ctx context.Context, address, flag string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	return listener, nil
}

// Serve answers HTTP until ctx ends, and then finishes the requests that are under way.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	// The handlers time bodies and replies themselves, since long polls and exports must not be cut short.
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(patience) != nil {
		return server.Close()
	}
	return nil
}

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
