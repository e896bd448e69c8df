package bench

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/libtnb/sqlite"
	"github.com/prometheus/procfs"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/internal/throwaway"
)

const (
	rigAgents = 4
	// memoryCap is the most data that each program of a capped rig may map. Past it, Go ends the program.
	memoryCap = 768 << 20
)

// plan is what a benchmark needs of its rig.
type plan struct {
	// policy must have the profile support.
	policy string
	env    []string
	// capped puts each program under memoryCap.
	capped bool
	// relayed puts a relay before PostgreSQL, which can hang, and which slows every query.
	relayed bool
	// verified makes a measurement count only if the audit log verifies afterwards.
	verified bool
}

// rig is a running deployment with its shop, its clients, and its database open for filling.
type rig struct {
	*throwaway.Stage
	Setup
	plan
	clients
	name, secret string
	db           *sql.DB
	relay        *throwaway.Relay
	// programs is the server, and then the worker if there is one.
	programs []*throwaway.Process
}

// onEach runs a measurement on a new rig of each deployment.
func (p plan) onEach(ctx context.Context, setup Setup, measure func(*rig) error) error {
	if err := p.on(ctx, setup, true, measure); err != nil {
		return err
	}
	return p.on(ctx, setup, false, measure)
}

// on runs a measurement on a new rig.
func (p plan) on(ctx context.Context, setup Setup, distributed bool, measure func(*rig) error) (err error) {
	r := &rig{Setup: setup, plan: p, name: "Embedded", secret: rand.Text() + rand.Text()}
	if distributed {
		r.name = "Distributed"
	}
	r.prefix = r.name + ": "
	r.Stage, err = throwaway.NewStage(ctx, setup.Bin, distributed)
	if err != nil {
		return err
	}
	r.shop = newShop()
	if err = r.open(ctx); err == nil {
		err = measure(r)
	}
	if err == nil && p.verified {
		_, err = r.Twokey(ctx, "", "audit", "verify")
	}
	if err := errors.Join(err, r.close()); err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return nil
}

func (r *rig) open(ctx context.Context) (err error) {
	data := filepath.Join(r.Dir, "data")
	r.Env = append(r.Env, "SHOP_URL="+r.shop.URL, "SHOP_TOKEN="+rand.Text(), "SLACK_URL="+r.shop.URL+"/office/slack")
	r.Env = append(r.Env, "TWOKEY_SECRET="+r.secret, "TWOKEY_DATA_DIR="+data)
	r.Env = append(r.Env, r.env...)
	if r.relayed {
		r.relay, err = throwaway.NewRelay(ctx, r.Postgres.URL)
		if err != nil {
			return err
		}
		r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+r.relay.URL)
	}
	if err := errors.Join(r.writePolicy(r.policy), r.start(ctx)); err != nil {
		return err
	}
	for i := range rigAgents {
		key, err := r.AddAgent(ctx, fmt.Sprint("bot-", i), "support")
		if err != nil {
			return err
		}
		r.keys = append(r.keys, key)
	}
	r.tokens, err = r.AddReviewers(ctx)
	if err != nil {
		return err
	}
	if r.Postgres != nil {
		r.db, err = sql.Open("pgx", r.Postgres.URL+"&synchronous_commit=off")
	} else {
		r.db, err = sql.Open(sqlite.DriverName, "file:"+app.DatabaseFile(data)+"?_pragma=busy_timeout(60000)&_pragma=cache_size(-500000)&_pragma=synchronous(0)")
	}
	return err
}

func (r *rig) writePolicy(text string) error {
	return os.WriteFile(filepath.Join(r.Dir, "twokey.yaml"), []byte(text), 0o600)
}

func (r *rig) start(ctx context.Context, serverArgs ...string) error {
	server, err := r.StartServer(ctx, serverArgs...)
	if err != nil {
		return err
	}
	r.url, r.programs = server.URL, []*throwaway.Process{server.Process}
	if r.Postgres != nil {
		worker, err := r.StartWorker(ctx)
		if err != nil {
			return err
		}
		r.programs = append(r.programs, worker)
	}
	if !r.capped {
		return nil
	}
	for _, program := range r.programs {
		limit := exec.CommandContext(ctx, "prlimit", "--pid", fmt.Sprint(program.PID()), fmt.Sprint("--data=", memoryCap))
		if output, err := limit.CombinedOutput(); err != nil {
			return fmt.Errorf("prlimit: %w\n%s", err, output)
		}
	}
	return nil
}

// stop leaves the database running. A program that had ended by itself is an error.
func (r *rig) stop() (err error) {
	transport.CloseIdleConnections()
	for _, program := range r.programs {
		if ended := program.Stop(); ended != nil {
			_, fatal, _ := strings.Cut(program.Output(), "fatal error")
			err = errors.Join(err, fmt.Errorf("a program did not last: %w%.1000s", ended, fatal))
		}
	}
	r.programs = nil
	return err
}

func (r *rig) close() error {
	defer r.shop.Close()
	r.shop.release()
	err := r.stop()
	if r.db != nil {
		err = errors.Join(err, r.db.Close())
	}
	if r.relay != nil {
		err = errors.Join(err, r.relay.Close())
	}
	return errors.Join(err, r.Close())
}

func (r *rig) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := r.db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%.60s: %w", statement, err)
		}
	}
	return nil
}

// signIn adds a person, and returns their session's cookie.
func (r *rig) signIn(ctx context.Context, email string, access ...string) (*http.Cookie, error) {
	password := rand.Text()
	if _, err := r.Twokey(ctx, password+"\n", append([]string{"user", "add", email, "--password-stdin"}, access...)...); err != nil {
		return nil, err
	}
	form := url.Values{"email": {email}, "password": {password}}.Encode()
	got, err := exchange(ctx, http.MethodPost, r.url+"/signin", http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}, form)
	if err != nil {
		return nil, err
	}
	return http.ParseSetCookie(got.header.Get("Set-Cookie"))
}

// await asks every so often until a condition holds, for up to ten minutes.
func await(ctx context.Context, what string, every time.Duration, holds func() (bool, error)) error {
	for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); {
		if err := pauseFor(ctx, every); err != nil {
			return err
		}
		if held, err := holds(); held || err != nil {
			return err
		}
	}
	return fmt.Errorf("waited in vain until %s", what)
}

func pauseFor(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inTurn stops at the first step that fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// peakBytes returns the highest resident size that a process has had. It reads /proc, so the benchmarks need Linux.
func peakBytes(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return status.VmHWM, err
}

// sumOver adds a figure up over the rig's programs.
func sumOver[Figure uint64 | time.Duration](r *rig, of func(pid int) (Figure, error)) (total Figure, err error) {
	for _, program := range r.programs {
		figure, readErr := of(program.PID())
		total, err = total+figure, errors.Join(err, readErr)
	}
	return total, err
}

// cpuTimes returns what the programs have used, and what PostgreSQL has with all its processes.
func (r *rig) cpuTimes() (own, database time.Duration, err error) {
	own, err = sumOver(r, ownCPU)
	if err == nil && r.Postgres != nil {
		database, err = familyCPU(r.Postgres.PID())
	}
	return own, database, err
}

func (r *rig) cpu() (time.Duration, error) {
	own, database, err := r.cpuTimes()
	return own + database, err
}

// awaitRest waits until the work that earlier actions left is done, so that what follows does not pay for it.
func (r *rig) awaitRest(ctx context.Context) error {
	if r.Postgres != nil {
		if err := r.exec(ctx, "VACUUM ANALYZE"); err != nil {
			return err
		}
	}
	const window = 500 * time.Millisecond
	before, err := r.cpu()
	if err != nil {
		return err
	}
	return await(ctx, "the deployment is at rest", window, func() (bool, error) {
		now, err := r.cpu()
		used := now - before
		before = now
		return used <= window/5, err
	})
}

// familyCPU returns the CPU time of a process and its children, running or ended. That is all of PostgreSQL.
func familyCPU(pid int) (total time.Duration, err error) {
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		// One that cannot be read has just ended.
		if stat, err := process.Stat(); err == nil && (stat.PID == pid || stat.PPID == pid) {
			stat.UTime += uint(stat.CUTime + stat.CSTime)
			total += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return total, err
}

// ownCPU returns the CPU time of one process.
func ownCPU(pid int) (time.Duration, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

func megabytes(bytes uint64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }
