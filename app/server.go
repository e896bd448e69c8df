package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers"
	"github.com/twokey/twokey/handlers/console"
	"github.com/twokey/twokey/handlers/serve"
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
	s := &Server{listener: listener, certificate: certificate, Secrets: os.LookupEnv}
	if s.BaseURL, err = settings.Origin(); err == nil {
		s.Core, err = Open(ctx, settings, log)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	host, _ := os.Hostname() // The address alone will do.
	s.presence = s.Admin.NewPresence(strings.TrimSpace(host+" ("+settings.Listen+")"), log)
	if s.metrics, err = settings.listenForMetrics(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.publishAtStart(ctx); err != nil {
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
