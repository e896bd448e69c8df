package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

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

func (r *rig) enrol(ctx context.Context) error {
	r.credentials = map[string]string{}
	var group errgroup.Group
	add := func(name string, commands ...string) {
		group.Go(func() (err error) {
			var credential string
			for _, command := range commands {
				if credential, err = r.stage.Twokey(ctx, "", strings.Fields(command)...); err != nil {
					return err
				}
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.credentials[name] = credential
			return nil
		})
	}
	person := func(name, access string) { add(name, "user add "+email(name)+" "+access, "user token "+email(name)) }
	group.SetLimit(2)
	person(auditor, "--role admin --role auditor")
	for name, groups := range reviewers {
		person(name, "--role reviewer --group "+strings.Join(groups, " --group "))
	}
	for _, name := range agents {
		add(name, "agent add "+name+" --profile support")
	}
	return group.Wait()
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
