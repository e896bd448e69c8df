package throwaway

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Deployment runs the built programs as an operator would: in one folder, with one environment.
type Deployment struct {
	Bin, Dir string
	// Env is added to the caller's environment, from which every TWOKEY_ variable is dropped first.
	Env []string

	mu        sync.Mutex
	processes []*Process
}

// Server is a running server.
type Server struct {
	*Process
	URL string
}

// Command returns one of the programs, ready to start.
func (d *Deployment) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(d.Bin, program), args...)
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TWOKEY_") })
	cmd.Dir, cmd.Env = d.Dir, slices.Concat(inherited, d.Env)
	return cmd
}

// Twokey runs a command and returns its standard output, trimmed. The error holds what else it printed.
func (d *Deployment) Twokey(ctx context.Context, stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := d.Command(ctx, "twokey", args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("twokey %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}

var listening = regexp.MustCompile(`(?:listening|is) at (http\S+)\n`)

// StartServer starts a server, on a free port unless the arguments name one.
func (d *Deployment) StartServer(ctx context.Context, args ...string) (*Server, error) {
	if !slices.Contains(args, "--listen") {
		args = append(args, "--listen", "127.0.0.1:0")
	}
	process, err := d.start(ctx, "server", args, func(p *Process) bool { return listening.MatchString(p.Output()) })
	if err != nil {
		return nil, err
	}
	return &Server{Process: process, URL: listening.FindStringSubmatch(process.Output())[1]}, nil
}

// StartWorker starts a worker.
func (d *Deployment) StartWorker(ctx context.Context, args ...string) (*Process, error) {
	return d.start(ctx, "worker", args, Printed("the worker is running"))
}

func (d *Deployment) start(ctx context.Context, program string, args []string, ready func(*Process) bool) (*Process, error) {
	// Only Close ends the process, so that it always gets to stop gracefully.
	cmd := d.Command(context.WithoutCancel(ctx), program, args...)
	process, err := Start(ctx, cmd, ready)
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.processes = append(d.processes, process)
	}
	return process, err
}

// Output returns what every server and worker has printed.
func (d *Deployment) Output() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var all strings.Builder
	for _, process := range d.processes {
		fmt.Fprintf(&all, "--- %s\n%s", filepath.Base(process.cmd.Path), process.Output())
	}
	return all.String()
}

// Close stops the processes that still run, and reports any that does not end cleanly.
func (d *Deployment) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var failures []error
	for _, process := range d.processes {
		select {
		case <-process.ended:
		default:
			failures = append(failures, process.Stop())
		}
	}
	return errors.Join(failures...)
}

// Stage is a deployment in a folder of its own, with the services that it needs.
type Stage struct {
	Deployment
	// Postgres and Redis are nil in the embedded deployment.
	Postgres, Redis *Service
}

// NewStage prepares a deployment of the programs in bin, and starts none of them.
func NewStage(ctx context.Context, bin string, distributed bool) (_ *Stage, err error) {
	s := &Stage{Deployment: Deployment{Bin: bin}}
	if s.Dir, err = os.MkdirTemp("", "twokey-stage-"); err != nil || !distributed {
		return s, err
	}
	if s.Postgres, err = Postgres(ctx); err == nil {
		s.Redis, err = Redis(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Env = []string{"TWOKEY_DATABASE_URL=" + s.Postgres.URL, "TWOKEY_REDIS_URL=" + s.Redis.URL, "TWOKEY_SECRET=" + rand.Text() + rand.Text()}
	return s, nil
}

// Close stops the programs and then the services, and removes their files.
func (s *Stage) Close() error {
	err := s.Deployment.Close()
	for _, service := range []*Service{s.Redis, s.Postgres} {
		if service != nil {
			err = errors.Join(err, service.Close())
		}
	}
	return errors.Join(err, os.RemoveAll(s.Dir))
}

// AddPerson adds a person with the roles and groups that the flags give, and returns their API token.
func (d *Deployment) AddPerson(ctx context.Context, email string, flags ...string) (string, error) {
	if _, err := d.Twokey(ctx, "", append([]string{"user", "add", email}, flags...)...); err != nil {
		return "", err
	}
	return d.Twokey(ctx, "", "user", "token", email)
}

// AddReviewers adds a reviewer each for support and finance, and returns their API tokens in that order.
func (d *Deployment) AddReviewers(ctx context.Context) ([]string, error) {
	support, supportErr := d.AddPerson(ctx, "support@example.com", "--role", "reviewer", "--group", "support")
	finance, financeErr := d.AddPerson(ctx, "finance@example.com", "--role", "reviewer", "--group", "finance")
	return []string{support, finance}, errors.Join(supportErr, financeErr)
}

// AddAgent adds an agent, and returns its key.
func (d *Deployment) AddAgent(ctx context.Context, name, profile string) (string, error) {
	return d.Twokey(ctx, "", "agent", "add", name, "--profile", profile)
}

const commands = "github.com/twokey/twokey/cmd/"

// Unwatched returns the flags that go with -race. They exempt libraries that are many times slower when watched,
// and that work on memory of their own: SQLite, which is C translated to Go, the password hash, and CEL's parser.
func Unwatched() []string {
	var flags []string
	for _, library := range []string{
		"modernc.org/sqlite/lib", "modernc.org/libc", "modernc.org/memory",
		"golang.org/x/crypto/argon2", "github.com/antlr4-go/antlr/v4",
	} {
		flags = append(flags, "-gcflags="+library+"=-race=false")
	}
	return flags
}

// Build compiles server, worker and twokey into a folder. It needs Go, and a working folder inside the checkout.
func Build(ctx context.Context, bin string, flags ...string) error {
	args := slices.Concat([]string{"build", "-o", bin + string(filepath.Separator)}, flags,
		[]string{commands + "server", commands + "worker", commands + "twokey", commands + "twokey-hook"})
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// WithPrograms gives fn a folder that holds the programs: bin, or if that is empty, one that is built for the call.
func WithPrograms(ctx context.Context, bin string, fn func(bin string) error) (err error) {
	if bin != "" {
		return fn(bin)
	}
	if bin, err = os.MkdirTemp("", "twokey-bin-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()
	if err := Build(ctx, bin); err != nil {
		return err
	}
	return fn(bin)
}
