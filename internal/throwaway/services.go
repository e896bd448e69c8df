package throwaway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// nobody is the account that PostgreSQL runs as when we are root, which it refuses to be.
const nobody = 65534

// ErrNotInstalled is returned when a service's program cannot be found.
var ErrNotInstalled = errors.New("not installed")

// Service is a PostgreSQL or Redis server whose data lasts until Close.
type Service struct {
	URL string

	process *Process
	folder  string
	// command makes the server's command line, and ready is what it prints once it serves.
	command func() *exec.Cmd
	ready   string
}

// Postgres starts a PostgreSQL server with an empty database and the default durability.
func Postgres(ctx context.Context) (*Service, error) { return startPostgres(ctx) }

// PostgresUnsynced is Postgres for a server that holds hundreds of short-lived databases, and never waits for the disk.
func PostgresUnsynced(ctx context.Context) (*Service, error) {
	return startPostgres(ctx, "--fsync=off", "--full-page-writes=off")
}

func startPostgres(ctx context.Context, options ...string) (_ *Service, err error) {
	bin, err := postgresFolder()
	if err != nil {
		return nil, err
	}
	s, port, err := newService(ctx, "ready to accept connections")
	if err != nil {
		return nil, err
	}
	defer s.closeOn(&err)

	password, data := rand.Text(), filepath.Join(s.folder, "data")
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.WithoutCancel(ctx), filepath.Join(bin, program), args...)
		cmd.Dir, cmd.Env = s.folder, []string{"LC_ALL=C"}
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return cmd
	}
	passwordFile := filepath.Join(s.folder, "password")
	err = os.WriteFile(passwordFile, []byte(password), 0o600)
	if os.Geteuid() == 0 {
		err = errors.Join(err, os.Chown(s.folder, nobody, nobody), os.Chown(passwordFile, nobody, nobody))
	}
	if err != nil {
		return nil, err
	}
	initdb := command("initdb", "-D", data, "-U", "twokey", "-A", "password", "--pwfile", passwordFile, "-E", "UTF8", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	s.URL = fmt.Sprintf("postgres://twokey:%s@127.0.0.1:%s/postgres?sslmode=disable", password, port)
	s.command = func() *exec.Cmd {
		return command("postgres", append([]string{"-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", "500"}, options...)...)
	}
	return s, s.Resume(ctx)
}

// postgresFolder finds the server's programs, which Debian keeps off the PATH.
func postgresFolder() (string, error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("PostgreSQL is %w", ErrNotInstalled)
	}
	return filepath.Dir(initdb), nil
}

// Redis starts a Redis server that keeps nothing on disk, so a restart wipes it.
func Redis(ctx context.Context) (*Service, error) { return startRedis(ctx, "redis", "--port") }

// RedisTLS is Redis, with a server that speaks only TLS.
func RedisTLS(ctx context.Context, certFile, keyFile string) (*Service, error) {
	return startRedis(ctx, "rediss", "--tls-port", "--port", "0", "--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-auth-clients", "no")
}

func startRedis(ctx context.Context, scheme, portOption string, options ...string) (_ *Service, err error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf("redis-server is %w", ErrNotInstalled)
	}
	s, port, err := newService(ctx, "Ready to accept connections")
	if err != nil {
		return nil, err
	}
	defer s.closeOn(&err)
	s.URL = scheme + "://127.0.0.1:" + port
	args := append([]string{"--bind", "127.0.0.1", portOption, port, "--save", "", "--dir", s.folder}, options...)
	s.command = func() *exec.Cmd {
		return exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	}
	return s, s.Resume(ctx)
}

func newService(ctx context.Context, ready string) (_ *Service, port string, err error) {
	address, err := FreeAddress(ctx)
	if err != nil {
		return nil, "", err
	}
	if _, port, err = net.SplitHostPort(address); err != nil {
		return nil, "", err
	}
	folder, err := os.MkdirTemp("", "twokey-service-")
	return &Service{folder: folder, ready: ready}, port, err
}

// PID returns the running server's process id.
func (s *Service) PID() int { return s.process.PID() }

// Halt stops the server and keeps its files.
func (s *Service) Halt() error {
	if s.process == nil {
		return nil
	}
	defer func() { s.process = nil }()
	return s.process.Stop()
}

// Crash is Halt for PostgreSQL, by an immediate shutdown: it writes nothing more, and must recover from its log.
func (s *Service) Crash() error {
	defer func() { s.process = nil }()
	s.process.Signal(syscall.SIGQUIT)
	return s.process.Wait()
}

// Resume starts a halted server on its old port.
func (s *Service) Resume(ctx context.Context) (err error) {
	s.process, err = Start(ctx, s.command(), func(p *Process) bool { return strings.Contains(p.Output(), s.ready) })
	return err
}

// Close stops the server and removes its files.
func (s *Service) Close() error { return errors.Join(s.Halt(), os.RemoveAll(s.folder)) }

func (s *Service) closeOn(err *error) {
	if *err != nil {
		*err = errors.Join(*err, s.Close())
	}
}
