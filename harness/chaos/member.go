package chaos

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twokey/twokey/internal/throwaway"
)

// patience bounds every wait that should end by itself. It is far above any outage that the harness causes.
const patience = 3 * time.Minute

// member is a server or a worker, through all of its restarts.
type member struct {
	// Mutex is held by the fault that has it in hand.
	sync.Mutex
	name   string
	serves bool

	programs *throwaway.Deployment
	process  *throwaway.Process
	// url is nil unless it is a server that is up.
	url atomic.Pointer[string]
}

func newMember(stage *throwaway.Stage, name string, serves bool) *member {
	// An MCP call names its action only in its answer, and people cannot review it until then.
	env := append(slices.Clone(stage.Env), "PROCESS_NAME="+name, "TWOKEY_MCP_WAIT=1s")
	return &member{name: name, serves: serves, programs: &throwaway.Deployment{Bin: stage.Bin, Dir: stage.Dir, Env: env}}
}

// caller names whose request to the shop to wait for before harming the member: its own if it is a worker, and otherwise anyone's.
func (m *member) caller() string {
	if m.serves {
		return ""
	}
	return m.name
}

func (m *member) start(ctx context.Context) error {
	if !m.serves {
		worker, err := m.programs.StartWorker(ctx)
		if err == nil {
			m.process = worker
		}
		return err
	}
	server, err := m.programs.StartServer(ctx)
	if err == nil {
		m.process = server.Process
		m.url.Store(&server.URL)
	}
	return err
}

// restart keeps trying, as a supervisor would: no program starts while PostgreSQL is down.
func (m *member) restart(ctx context.Context) error { return insist(ctx, m.start) }

func insist(ctx context.Context, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; {
		if err := try(ctx); err == nil || time.Now().After(deadline) || !pause(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

func (m *member) kill() error {
	m.url.Store(nil)
	m.process.Kill()
	ended := m.process.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](ended); !ok || exit.Exited() {
		return fmt.Errorf("%s had ended by itself: %w", m.name, errors.Join(ended, errors.New(m.process.Output())))
	}
	return nil
}

// terminate asks it to stop gracefully. wait returns how it ended.
func (m *member) terminate() (wait func() error) {
	m.url.Store(nil)
	m.process.Signal(syscall.SIGTERM)
	return func() error {
		if err := m.process.Wait(); err != nil {
			return fmt.Errorf("%s did not stop cleanly: %w\n%s", m.name, err, m.process.Output())
		}
		return nil
	}
}

func (m *member) freeze() (thaw func()) {
	m.process.Signal(syscall.SIGSTOP)
	return func() { m.process.Signal(syscall.SIGCONT) }
}
