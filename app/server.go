package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/app/metrics"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers"
	"github.com/twokey/twokey/handlers/console"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/slackapp"
)

// Server is the console and the API. Unless Redis is set, it has the worker inside.
type Server struct {
	*Core
	BaseURL string
	// Secrets resolves the policy's ${NAME}s for the worker inside. It defaults to the environment.
	Secrets func(name string) (string, bool)
	// Demo is nil except under --demo.
	Demo console.Demo

	listener net.Listener
	presence *admin.Presence
	// lastFile is the policy file as this server read it last. It is nil if it never could.
	lastFile *policy.Policy
	// mcpIssuer, certificate and metrics are nil unless the settings ask for them.
	mcpIssuer   *auth.TokenIssuer
	certificate *certificate
	metrics     net.Listener
}

// NewServer takes the listen address, opens the deployment and publishes the policy file.
func NewServer(ctx context.Context, settings Settings, log *slog.Logger) (*Server, error) {
	if _, err := settings.Origin(); err != nil {
		return nil, err
	}
	certificate, err := settings.certificate()
	if err != nil {
		return nil, err
	}
	// Listening comes first, so that a second server started by mistake publishes nothing.
	listener, err := listen(ctx, settings.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	if host, port, _ := net.SplitHostPort(settings.Listen); port == "0" {
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		settings.Listen = net.JoinHostPort(host, port)
	}
	if certificate != nil {
		listener = certificate.secure(listener)
	}
	s := &Server{listener: listener, certificate: certificate, Secrets: os.LookupEnv}
	if s.BaseURL, err = settings.Origin(); err == nil {
		s.mcpIssuer, err = settings.MCPOAuth.issuer(s.BaseURL)
	}
	if err == nil {
		s.Core, err = Open(ctx, settings, log)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if settings.RedisURL == "" {
		s.Admin.SetEnvironment(func(name string) (string, bool) { return s.Secrets(name) }) // Secrets may yet be replaced.
	}
	s.presence = s.Admin.NewPresence(s.name(), log)
	if s.metrics, err = settings.listenForMetrics(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.publishAtStart(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) name() string {
	host, _ := os.Hostname() // The address alone will do.
	return strings.TrimSpace(host + " (" + s.settings.Listen + ")")
}

// Close releases the address and the deployment.
func (s *Server) Close() error {
	_ = s.listener.Close() // Serving has usually closed it already.
	if s.metrics != nil {
		_ = s.metrics.Close()
	}
	s.presence.Withdraw(context.Background())
	return s.Core.Close()
}

// Greet prints the address and, while there are no people, a link that creates the first admin.
func (s *Server) Greet(ctx context.Context, out io.Writer) error {
	link, err := s.Directory.SetupLink(ctx)
	fmt.Fprintf(out, "Twokey is listening at %s\n", s.BaseURL)
	if s.Directory.Options().PasswordsOff {
		fmt.Fprintln(out, "Passwords are off, so there is no first-run link. Admins come from TWOKEY_OIDC_ROLES or `twokey user add`.")
	}
	if link != "" {
		fmt.Fprintf(out, "Create the first admin with this link. It works once, for %.0f minutes:\n%s/setup/%s\n",
			auth.SetupLifetime.Minutes(), s.BaseURL, link)
	}
	return err
}

// Run serves until ctx ends, and reloads the certificate and the policy at each signal. It then lets
// requests and tool calls that are under way finish.
func (s *Server) Run(ctx context.Context, reload <-chan os.Signal) error {
	sentForms := forms.NewStore(s.DB, s.log)
	handler, err := handlers.New(handlers.Config{
		Config: serve.Config{
			Services: s.Services, Directory: s.Directory, Log: s.log, BaseURL: s.BaseURL, MCPWait: s.settings.MCPWait, Limits: s.settings.Limits.Limits,
			MCPIssuer: s.mcpIssuer,
		},
		Reports: s.Reports, Forms: sentForms, Health: s.health(), NoWorker: s.noWorker(), TrustedProxies: s.settings.TrustedProxies, Demo: s.Demo,
	})
	if err != nil {
		return err
	}
	defer handler.WaitForSockets()
	defer s.announceStop(ctx)()

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, handler.Release)
	group.Go(func() error { return Serve(ctx, s.listener, handler, s.log) })
	group.Go(func() error { return s.serveMetrics(ctx, s.metrics) })
	group.Go(func() error { return s.presence.Keep(ctx) })
	group.Go(func() error { return sentForms.KeepSweeping(ctx) })
	if s.settings.Slack.on() {
		group.Go(func() error {
			slackapp.New(slackapp.Config(s.settings.Slack), s.Services, s.Directory, s.BaseURL, s.log).Run(ctx)
			return nil
		})
	}
	if s.settings.RedisURL == "" {
		group.Go(func() error { return s.work(ctx, s.BaseURL, s.Secrets) })
	}
	group.Go(func() error {
		for {
			select {
			case <-reload:
				s.reloadCertificate(ctx)
				if err := s.reloadPolicy(ctx); err != nil {
					s.log.Error("the policy was not reloaded", "error", err)
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	return group.Wait()
}

// firstHeartbeat is how long the worker inside a server may take to report, with its test of the sandbox.
const firstHeartbeat = 30 * time.Second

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

// certificate is the server's own, which can be replaced while it serves.
type certificate struct {
	chainFile, keyFile string
	current            atomic.Pointer[tls.Certificate]
}

// certificate loads the server's certificate. It returns nil if the server is to speak plain HTTP.
func (s Settings) certificate() (*certificate, error) {
	switch {
	case s.TLSCert == "" && s.TLSKey == "":
		return nil, nil
	case s.TLSCert == "" || s.TLSKey == "":
		return nil, errors.New("set both TWOKEY_TLS_CERT and TWOKEY_TLS_KEY, or neither")
	}
	c := &certificate{chainFile: s.TLSCert, keyFile: s.TLSKey}
	return c, c.load()
}

// load reads the files. If that fails, the last certificate stays in use.
func (c *certificate) load() error {
	pair, err := tls.LoadX509KeyPair(c.chainFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("TWOKEY_TLS_CERT and TWOKEY_TLS_KEY must name PEM files with a certificate and its key: %w", err)
	}
	c.current.Store(&pair)
	return nil
}

func (c *certificate) secure(listener net.Listener) net.Listener {
	return tls.NewListener(listener, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	})
}

func (s *Server) reloadCertificate(ctx context.Context) {
	if s.certificate == nil {
		return
	}
	err := s.certificate.load()
	// If the report fails, the next heartbeat carries it.
	_ = s.presence.Report(ctx, func(row *models.Server) {
		row.CertificateFault = ""
		if err != nil {
			row.CertificateFault = models.Storable(err.Error())
		}
	})
	if err != nil {
		s.log.Error("the certificate was not reloaded, so the last one stays in use", "error", err)
		return
	}
	s.log.Info("the certificate was reloaded", "file", s.certificate.chainFile)
}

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
