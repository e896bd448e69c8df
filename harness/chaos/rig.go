package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twokey/twokey/internal/throwaway"
)

// auditor is also the admin who settles unknown outcomes.
const auditor = "ada"

var agents = []string{"bot-1", "bot-2", "bot-3", "bot-4"}

// rig is a running deployment, its shop and its clients.
type rig struct {
	stage *throwaway.Stage
	shop  *shop
	// workers are the members that call the shop. In the embedded deployment that is the one server.
	members, servers, workers []*member
	// postgres and redis are held by the fault that has the service in hand.
	postgres, redis sync.Mutex
	// db is the harness's own way into the database, which only a storm has.
	db *sql.DB
	// extras are the refunds that faults start, to have a transaction to strike.
	extras sync.WaitGroup

	http *http.Client
	// credentials holds each agent's key and each person's token.
	credentials map[string]string

	mu     sync.Mutex
	record record
}

// stage runs a new deployment through drive, and returns the record of it.
func stage(ctx context.Context, setup Setup, drive func(*rig) error) (_ *record, err error) {
	r := &rig{http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4 * mostOpen}}}
	if r.shop, err = newShop(ctx); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.shop.close(ctx)) }()
	if r.stage, err = throwaway.NewStage(ctx, setup.Bin, setup.Distributed); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.stop(), r.stage.Close()) }()
	if err := r.start(ctx); err != nil {
		return nil, err
	}
	if err := drive(r); err != nil {
		return nil, err
	}
	if err := errors.Join(r.collect(ctx), r.stop()); err != nil {
		return nil, err
	}
	_, r.record.audit = r.stage.Twokey(ctx, "", "audit", "verify")
	r.record.ledger = r.shop.effects()
	for _, m := range r.members {
		output := m.programs.Output()
		fmt.Fprintf(setup.Log, "=== %s\n%s", m.name, output)
		for _, sign := range []string{"DATA RACE", "panic"} {
			if at := strings.Index(output, sign); at >= 0 {
				r.mishap(fmt.Errorf("%s printed: %.4000s", m.name, output[at:]))
			}
		}
	}
	return &r.record, ctx.Err()
}

func (r *rig) start(ctx context.Context) error {
	if err := os.WriteFile(filepath.Join(r.stage.Dir, "twokey.yaml"), []byte(policyText(r.shop)), 0o600); err != nil {
		return err
	}
	r.members = []*member{newMember(r.stage, "the-server", true)}
	r.servers, r.workers = r.members, r.members
	if r.stage.Postgres != nil {
		r.servers = []*member{newMember(r.stage, "server-1", true), newMember(r.stage, "server-2", true)}
		r.workers = []*member{newMember(r.stage, "worker-1", false), newMember(r.stage, "worker-2", false)}
		r.members = slices.Concat(r.servers, r.workers)
	}
	for _, m := range r.members {
		if err := m.start(ctx); err != nil {
			return err
		}
	}
	return r.enrol(ctx)
}

func (r *rig) enrol(ctx context.Context) (err error) {
	r.credentials = map[string]string{}
	r.credentials[auditor], err = r.stage.AddPerson(ctx, email(auditor), "--role", "admin", "--role", "auditor")
	if err != nil {
		return err
	}
	for name, groups := range reviewers {
		access := strings.Fields("--role reviewer --group " + strings.Join(groups, " --group "))
		if r.credentials[name], err = r.stage.AddPerson(ctx, email(name), access...); err != nil {
			return err
		}
	}
	for _, name := range agents {
		if r.credentials[name], err = r.stage.AddAgent(ctx, name, "support"); err != nil {
			return err
		}
	}
	return nil
}

// stop ends the programs gracefully, which also seals the audit log.
func (r *rig) stop() (err error) {
	r.http.CloseIdleConnections()
	for _, m := range r.members {
		if m.process != nil {
			err = errors.Join(err, m.terminate()())
			m.process = nil
		}
	}
	return err
}

// note changes the record under its lock.
func (r *rig) note(change func(*record)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.record)
}

func (r *rig) mishap(err error) {
	r.note(func(record *record) { record.mishaps = append(record.mishaps, err) })
}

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
