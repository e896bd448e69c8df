package approvals_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/dispatch"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

// world is a deployment made of real parts. No worker runs until the test says so.
type world struct {
	*scene
	services
	db        *models.DB
	keys      *keyring.Keyring
	log       *audit.Log
	directory *auth.Directory
	worker    *testWorker
	// workspaces is the folder of the private workspaces.
	workspaces string
}

// These names let one struct embed several types that are all called Service.
type (
	inboxService  = inbox.Service
	runsService   = runs.Service
	adminService  = admin.Service
	verifyService = verify.Service
	healthService = health.Service
)

// services has the methods of every service over one store.
type services struct {
	*store.Store
	*approvals.Service
	*inboxService
	*runsService
	*adminService
	*verifyService
	*healthService
}

func newServices(stored *store.Store) services {
	actions := approvals.New(stored)
	admins := admin.New(stored, actions, auth.New(stored.DB, stored.Audit))
	return services{stored, actions, inbox.New(stored), runs.New(stored, actions), admins, verify.New(stored), health.New(stored)}
}

// testWorker is a worker with what a process runs beside it.
type testWorker struct {
	*approvals.Worker
	of     services
	member *fleet.Member
	tools  *executor.Executor
	timing approvals.Timing
	log    *slog.Logger
}

func (w *world) workerWith(tools *executor.Executor, timing approvals.Timing, log *slog.Logger) *testWorker {
	member := fleet.NewMember(w.Store, tools, log)
	return &testWorker{approvals.NewWorker(w.Store, member, tools, timing, log), w.services, member, tools, timing, log}
}

func (w *testWorker) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return dispatch.Run(ctx, w.of.Store, w.Worker, w.member, w.timing, w.log) })
	if w.timing.Retention > 0 {
		group.Go(func() error { return w.of.KeepRetention(ctx, w.timing.Retention, w.timing.Sweep, w.log) })
	}
	return group.Wait()
}

func (w *testWorker) KeepErasingWorkspaces(ctx context.Context) error {
	return w.of.KeepErasingWorkspaces(ctx, w.member, w.tools.PrivateFolders(), w.timing.Sweep, w.log)
}

// frozen is a pace at which nothing falls due by itself. Tests move the clocks with skipWait and pass.
func frozen() approvals.Timing {
	pauses := []time.Duration{time.Hour, time.Hour}
	return approvals.Timing{Lease: time.Hour, Sweep: 50 * time.Millisecond, Reread: pauses, Resend: pauses, LookUp: pauses}
}

// each runs a test on both databases under usualRules, and verifies the audit log afterwards.
func each(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, db *models.DB) { runOn(t, db, test) })
}

// onSQLite is each for a test that touches no SQL or lock that another does not.
func onSQLite(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	t.Parallel()
	runOn(t, dbtest.SQLite(t), test)
}

func runOn(t *testing.T, db *models.DB, test func(t *testing.T, w *world)) {
	w := newWorld(t, db)
	w.publish(usualRules)
	test(t, w)
	testenv.Must(t, w.verifyLog())
}

func newWorld(t *testing.T, db *models.DB) *world {
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	w := &world{db: db, keys: keys, log: log, directory: auth.New(db, log), workspaces: t.TempDir()}
	w.scene = &scene{t: t, ctx: t.Context(), shop: newShop(t), backend: w}
	w.restart()
	w.populate()
	return w
}

func (w *world) Process(ctx context.Context, id string) error { return w.worker.Process(ctx, id) }

func (w *world) enforce(next *policy.Policy) {
	w.t.Helper()
	_, err := w.Reload(w.ctx, admin.Reading{File: next, Signal: true})
	testenv.Must(w.t, err)
}

func (w *world) action(id string) *models.Action {
	w.t.Helper()
	a, err := w.Get(w.ctx, w.admin, id)
	testenv.Must(w.t, err)
	return a
}

func (w *world) eventsOf(id string) []api.Event {
	w.t.Helper()
	page, err := w.Events(w.ctx, w.auditor, id, "", 1000)
	testenv.Must(w.t, err)
	return page.Items
}

func (w *world) setColumns(id string, value any, columns ...string) {
	w.t.Helper()
	args := append(slices.Repeat([]any{value}, len(columns)), id)
	dbtest.Exec(w.t, w.db, "UPDATE actions SET "+strings.Join(columns, " = ?, ")+" = ? WHERE id = ?", args...)
}

func (w *world) reporter() *reports.Service { return reports.New(w.Store) }

// restart loses all that is not in the database, queued jobs included.
func (w *world) restart() {
	w.services = newServices(store.New(w.db, w.log, w.keys, queue.NewLocal()))
	w.worker = w.newWorker(frozen())
}

func (w *world) newWorker(timing approvals.Timing) *testWorker {
	return w.workerWith(w.newExecutor(), timing, testenv.Logger(w.t))
}

func (w *world) newExecutor() *executor.Executor { return newExecutor(w.t, w.workspaces) }

func newExecutor(t *testing.T, workspaces string) *executor.Executor {
	tools := executor.New(executor.Config{Workspaces: workspaces, Secret: func(name string) (string, bool) {
		value, ok := map[string]string{"SHOP_TOKEN": shopToken}[name]
		return value, ok
	}})
	t.Cleanup(tools.Close)
	return tools
}

func (w *world) addAgent(agent auth.NewAgent) auth.Caller {
	key, err := w.directory.AddAgent(w.ctx, auth.Operator(), agent)
	testenv.Must(w.t, err)
	caller, err := w.directory.Bearer(w.ctx, key)
	testenv.Must(w.t, err)
	return caller
}

// addPerson returns a person who is signed in to the console. It spares the slow hashing of a password.
func (w *world) addPerson(name string, roles []models.Role, groups ...string) auth.Caller {
	email := name + "@example.com"
	_, err := w.directory.AddPerson(w.ctx, auth.Operator(), auth.NewPerson{Email: email, Roles: roles, Groups: groups})
	testenv.Must(w.t, err)
	person, err := models.Find[models.Person](w.db.Read(w.ctx).Where("email = ?", email))
	testenv.Must(w.t, err)
	return auth.Caller{Person: person, Via: models.CredentialSession}
}

func proposal(tool, arguments string) api.Submission {
	return api.Submission{Tool: tool, Arguments: jsontext.Value(arguments)}
}

func refundOf(order string, amount float64) api.Submission {
	return proposal("refund", fmt.Sprintf(`{"order": %q, "amount": %v}`, order, amount))
}

// run starts a worker, with its sweeper. stop returns once the worker has.
func (w *world) run(worker *testWorker) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	wait := w.background(func() error { return worker.Run(ctx) })
	w.t.Cleanup(cancel)
	return func() {
		cancel()
		testenv.Must(w.t, wait())
	}
}

// together runs fn n times at once, and returns the errors.
func together(n int, fn func(i int) error) []error {
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = fn(i) })
	}
	group.Wait()
	return errs
}

func (w *world) card(a *models.Action, viewer auth.Caller) *inbox.Card {
	w.t.Helper()
	card, err := w.Card(w.ctx, viewer, a.ID)
	testenv.Must(w.t, err)
	return card
}

func (w *world) verifyLog() error {
	if err := w.log.Seal(w.ctx); err != nil {
		return err
	}
	_, err := w.log.Verify(w.ctx, audit.Checks{})
	return err
}

func ids(actions ...*models.Action) []string {
	list := make([]string, len(actions))
	for i, a := range actions {
		list[i] = a.ID
	}
	return list
}
