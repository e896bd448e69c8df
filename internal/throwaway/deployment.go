package throwaway

import (
	"bytes"
	"context"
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
	process, err := d.start(ctx, "server", args, listening.MatchString)
	if err != nil {
		return nil, err
	}
	return &Server{Process: process, URL: listening.FindStringSubmatch(process.Output())[1]}, nil
}

// StartWorker starts a worker.
func (d *Deployment) StartWorker(ctx context.Context, args ...string) (*Process, error) {
	return d.start(ctx, "worker", args, func(output string) bool { return strings.Contains(output, "the worker is running") })
}

func (d *Deployment) start(ctx context.Context, program string, args []string, ready func(output string) bool) (*Process, error) {
	// Only Close ends the process, so that it always gets to stop gracefully.
	cmd := d.Command(context.WithoutCancel(ctx), program, args...)
	process, err := Start(ctx, cmd, func(p *Process) bool { return ready(p.Output()) })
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
