package throwaway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// nobody is the account that PostgreSQL and PgBouncer run as when we are root, which they refuse to be.
const nobody = 65534

// ErrNotInstalled is returned when a service's program cannot be found.
var ErrNotInstalled = errors.New("not installed")

// Service is a PostgreSQL, Redis or PgBouncer server whose data lasts until Close.
type Service struct {
	URL string

	process      *Process
	folder, port string
	// account is nil if the server runs as we do.
	account *syscall.Credential
	// args is the server's command line, and ready is what it prints once it serves.
	args  []string
	ready string
}

// startService finds a port and makes a folder, has prepare set the URL and the command line, and starts the server.
func startService(ctx context.Context, ready string, prepare func(*Service) error) (*Service, error) {
	address, err := FreeAddress(ctx)
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "twokey-service-")
	if err != nil {
		return nil, err
	}
	_, port, _ := strings.Cut(address, ":")
	s := &Service{folder: folder, port: port, ready: ready}
	if err = prepare(s); err == nil {
		err = s.Resume(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// install writes files to the folder of a server that refuses to be root, and gives all to the account that it will use.
func (s *Service) install(files map[string]string) (err error) {
	if os.Geteuid() == 0 {
		s.account = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = os.Chown(s.folder, nobody, nobody)
	}
	for name, text := range files {
		path := filepath.Join(s.folder, name)
		err = errors.Join(err, os.WriteFile(path, []byte(text), 0o600))
		if s.account != nil {
			err = errors.Join(err, os.Chown(path, nobody, nobody))
		}
	}
	return err
}

func (s *Service) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(ctx), args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.folder, []string{"LC_ALL=C"}, &syscall.SysProcAttr{Credential: s.account}
	return cmd
}

// Postgres starts a PostgreSQL server with an empty database. Without options, it has the default durability.
func Postgres(ctx context.Context, options ...string) (*Service, error) {
	bin, err := postgresFolder()
	if err != nil {
		return nil, err
	}
	return startService(ctx, "ready to accept connections", func(s *Service) error {
		password := rand.Text()
		s.URL = fmt.Sprintf("postgres://twokey:%s@127.0.0.1:%s/postgres?sslmode=disable", password, s.port)
		s.args = append([]string{filepath.Join(bin, "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", s.port, "-k", "", "-N", "500"}, options...)
		if err := s.install(map[string]string{"password": password}); err != nil {
			return err
		}
		initdb := s.command(ctx, filepath.Join(bin, "initdb"),
			"-D", "data", "-U", "twokey", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-sync")
		if output, err := initdb.CombinedOutput(); err != nil {
			return fmt.Errorf("initdb: %w\n%s", err, output)
		}
		return nil
	})
}

// URLOf returns the URL of another database on a PostgreSQL server.
func (s *Service) URLOf(database string) string {
	return strings.Replace(s.URL, "/postgres?", "/"+database+"?", 1)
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

func startRedis(ctx context.Context, scheme, portOption string, options ...string) (*Service, error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf("redis-server is %w", ErrNotInstalled)
	}
	return startService(ctx, "Ready to accept connections", func(s *Service) error {
		s.URL = scheme + "://127.0.0.1:" + s.port
		s.args = append([]string{program, "--bind", "127.0.0.1", portOption, s.port, "--save", ""}, options...)
		return nil
	})
}

// Taking the server connections in turn makes sure that a client's next transaction gets another one.
const pgBouncerSettings = `[databases]
* = host=%s port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
`

// PgBouncer starts a pooler in transaction mode, which keeps at most poolSize connections to the database at a URL.
func PgBouncer(ctx context.Context, databaseURL string, poolSize int) (*Service, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		return nil, fmt.Errorf("PgBouncer is %w", ErrNotInstalled)
	}
	database, err := url.Parse(databaseURL)
	if err != nil {
		return nil, err
	}
	return startService(ctx, "process up", func(s *Service) error {
		password, _ := database.User.Password()
		settings := fmt.Sprintf(pgBouncerSettings, database.Hostname(), database.Port(), s.port, poolSize)
		database.Host = "127.0.0.1:" + s.port
		s.URL, s.args = database.String(), []string{program, "pgbouncer.ini"}
		return s.install(map[string]string{"pgbouncer.ini": settings, "users": fmt.Sprintf("%q %q\n", database.User.Username(), password)})
	})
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
	s.process, err = Start(ctx, s.command(ctx, s.args...), Printed(s.ready))
	return err
}

// Close stops the server and removes its files.
func (s *Service) Close() error { return errors.Join(s.Halt(), os.RemoveAll(s.folder)) }
