package throwaway

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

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
func PgBouncer(ctx context.Context, databaseURL string, poolSize int) (_ *Service, err error) {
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
	s, port, err := newService(ctx, "process up")
	if err != nil {
		return nil, err
	}
	defer s.closeOn(&err)

	password, _ := database.User.Password()
	settings, users := filepath.Join(s.folder, "pgbouncer.ini"), filepath.Join(s.folder, "users")
	err = errors.Join(
		os.WriteFile(settings, fmt.Appendf(nil, pgBouncerSettings, database.Hostname(), database.Port(), port, poolSize), 0o600),
		os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", database.User.Username(), password), 0o600),
	)
	var account *syscall.Credential
	if os.Geteuid() == 0 { // Like PostgreSQL, it refuses to be root.
		account = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = errors.Join(err, os.Chown(s.folder, nobody, nobody), os.Chown(settings, nobody, nobody), os.Chown(users, nobody, nobody))
	}
	if err != nil {
		return nil, err
	}
	database.Host = "127.0.0.1:" + port
	s.URL = database.String()
	s.command = func() *exec.Cmd {
		cmd := exec.CommandContext(context.WithoutCancel(ctx), program, settings)
		cmd.Dir, cmd.SysProcAttr = s.folder, &syscall.SysProcAttr{Credential: account}
		return cmd
	}
	return s, s.Resume(ctx)
}
