// Package throwaway starts real programs on free loopback ports, for tests, the replay and the harnesses.
package throwaway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds how long a program may take to start or stop, on a busy machine.
const patience = 60 * time.Second

// Process is a running program whose output is kept.
type Process struct {
	cmd   *exec.Cmd
	ended chan struct{}
	err   error

	mu     sync.Mutex
	output strings.Builder
}

// Start runs a command, and returns once ready reports true.
func Start(ctx context.Context, cmd *exec.Cmd, ready func(*Process) bool) (*Process, error) {
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.ended)
	}()

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !ready(p) {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-ctx.Done():
			p.Kill()
		case <-p.ended:
		}
		return nil, fmt.Errorf("%s did not start: %w\n%s", cmd.Path, errors.Join(p.err, ctx.Err()), p.Output())
	}
	return p, nil
}

// Printed is the ready of a program that prints a text once it has started.
func Printed(text string) func(*Process) bool {
	return func(p *Process) bool { return strings.Contains(p.Output(), text) }
}

// Write adds to the program's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns all that the program has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID returns the program's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal. A program that has already ended is no error.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the program at once, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// Stop interrupts the program and returns how it ended.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGINT)
	return p.Wait()
}

// Wait returns how the program ended, and kills one that takes too long.
func (p *Process) Wait() error {
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.Kill()
	}
	return p.err
}

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
