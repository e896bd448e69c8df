package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/handlers"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/policy"
)

const shutdownTimeout = 15 * time.Second

// Server is the console and the API. Unless Redis is set, it has the worker inside.
type Server struct {
	*Core
	BaseURL string
	// Secrets resolves the policy's ${NAME}s for the worker inside. It defaults to the environment.
	Secrets func(name string) (string, bool)
	// Demo is nil except under --demo.
	Demo handlers.Demo

	settings Settings
	listener net.Listener
	// certificate and metrics are nil unless the settings ask for them.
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
	s := &Server{settings: settings, listener: listener, certificate: certificate, Secrets: os.LookupEnv}
	if s.BaseURL, err = settings.Origin(); err == nil {
		s.Core, err = Open(ctx, settings, log)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if s.metrics, err = settings.listenForMetrics(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.Reload(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close releases the address and the deployment.
func (s *Server) Close() error {
	_ = s.listener.Close() // Serving has usually closed it already.
	if s.metrics != nil {
		_ = s.metrics.Close()
	}
	return s.Core.Close()
}

// Reload publishes the policy file. A missing or bad file is logged and changes nothing; only the database can fail it.
func (s *Server) Reload(ctx context.Context) error {
	file := s.settings.Config
	source, err := os.ReadFile(file)
	var loaded *policy.Policy
	if err == nil {
		loaded, err = policy.Load(source)
	}
	if err != nil {
		s.explainUnusable(ctx, err)
		return nil
	}
	for _, warning := range loaded.Warnings {
		s.log.Warn("the policy file has a likely mistake", "at", fmt.Sprintf("%s:%d", file, warning.Line), "cause", warning.Cause)
	}
	published, err := s.Actions.Publish(ctx, loaded)
	if err != nil {
		return fmt.Errorf("publish the policy: %w", err)
	}
	s.log.Info("the policy is in force", "file", file, "version", loaded.Version, "new", published)
	return nil
}

func (s *Server) explainUnusable(ctx context.Context, cause error) {
	file := s.settings.Config
	if problems, ok := errors.AsType[policy.Problems](cause); ok {
		for _, problem := range problems {
			s.log.Error("the policy file has a fault", "at", fmt.Sprintf("%s:%d", file, problem.Line), "cause", problem.Cause)
		}
	} else {
		s.log.Warn("the policy file cannot be read", "error", cause)
	}
	switch inForce, err := s.Actions.Policy(ctx); {
	case err != nil:
		s.log.Error("no usable policy is in force, so nothing will run", "error", err)
	case inForce.Version == "":
		s.log.Warn("there is no policy, so every action is denied; write one with `twokey init`, then restart the server or send it SIGHUP")
	default:
		s.log.Warn("the last good policy stays in force", "version", inForce.Version)
	}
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
	handler, err := handlers.New(handlers.Config{
		Actions: s.Actions, Reports: s.Reports, Directory: s.Directory, Health: s.health(), Log: s.log,
		NoWorker: s.noWorker(), Limits: s.settings.Limits.Limits,
		BaseURL: s.BaseURL, TrustedProxies: s.settings.TrustedProxies, MCPWait: s.settings.MCPWait, Demo: s.Demo,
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
	if s.settings.RedisURL == "" {
		group.Go(func() error { return s.work(ctx, s.BaseURL, s.Secrets) })
	}
	group.Go(func() error {
		for {
			select {
			case <-reload:
				s.reloadCertificate()
				if err := s.Reload(ctx); err != nil {
					s.log.Error("the policy was not reloaded", "error", err)
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	return group.Wait()
}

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
