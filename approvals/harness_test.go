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
	"github.com/twokey/twokey/approvals/describe"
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
	services
	t         *testing.T
	ctx       context.Context
	db        *models.DB
	keys      *keyring.Keyring
	log       *audit.Log
	directory *auth.Directory
	shop      *shop
	worker    *testWorker
	// workspaces is the folder of the private workspaces.
	workspaces string

	// bot is owned by olga. sam and sue are in support, fay in finance, bo in both, and rex in neither.
	bot, otherBot                auth.Caller
	sam, sue, fay, bo, rex, olga auth.Caller
	admin, auditor               auth.Caller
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
	return services{stored, actions, inbox.New(stored), runs.New(stored, actions), admin.New(stored, actions), verify.New(stored), health.New(stored)}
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
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		w := newWorld(t, db)
		w.publish(usualRules)
		test(t, w)
		testenv.Must(t, w.verifyLog())
	})
}

func newWorld(t *testing.T, db *models.DB) *world {
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	w := &world{t: t, ctx: t.Context(), db: db, keys: keys, log: log, directory: auth.New(db, log), shop: newShop(t), workspaces: t.TempDir()}
	w.restart()

	w.bot = w.addAgent(auth.NewAgent{Name: "bot", Profile: "support", Owner: "olga@example.com"})
	w.otherBot = w.addAgent(auth.NewAgent{Name: "other-bot", Profile: "sales"})
	reviewer := []models.Role{models.RoleReviewer}
	w.sam, w.sue = w.addPerson("sam", reviewer, "support"), w.addPerson("sue", reviewer, "support")
	w.fay, w.bo = w.addPerson("fay", reviewer, "finance"), w.addPerson("bo", reviewer, "support", "finance")
	w.rex, w.olga = w.addPerson("rex", reviewer), w.addPerson("olga", reviewer, "support")
	w.admin = w.addPerson("admin", []models.Role{models.RoleAdmin})
	w.auditor = w.addPerson("auditor", []models.Role{models.RoleAuditor})
	return w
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

func (w *world) newExecutor() *executor.Executor {
	tools := executor.New(executor.Config{Workspaces: w.workspaces, Secret: func(name string) (string, bool) {
		value, ok := map[string]string{"SHOP_TOKEN": shopToken}[name]
		return value, ok
	}})
	w.t.Cleanup(tools.Close)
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

func (w *world) load(rules string, edits ...edit) *policy.Policy {
	w.t.Helper()
	text := shopTools
	for _, e := range edits {
		testenv.Contains(w.t, text, e.old)
		text = strings.ReplaceAll(text, e.old, e.new)
	}
	loaded, err := policy.Load([]byte(strings.ReplaceAll(text, "SHOP/", w.shop.URL+"/") + rules))
	testenv.Must(w.t, err)
	return loaded
}

func (w *world) publish(rules string, edits ...edit) *policy.Policy {
	w.t.Helper()
	next := w.load(rules, edits...)
	_, err := w.Publish(w.ctx, next)
	testenv.Must(w.t, err)
	return next
}

func proposal(tool, arguments string) api.Submission {
	return api.Submission{Tool: tool, Arguments: jsontext.Value(arguments)}
}

func refundOf(order string, amount float64) api.Submission {
	return proposal("refund", fmt.Sprintf(`{"order": %q, "amount": %v}`, order, amount))
}

func (w *world) submit(agent auth.Caller, submission api.Submission) *models.Action {
	w.t.Helper()
	a, _, err := w.Submit(w.ctx, agent, submission, "")
	testenv.Must(w.t, err)
	return a
}

// propose submits as bot, and takes the action as far as it goes without a person.
func (w *world) propose(submission api.Submission) *models.Action {
	w.t.Helper()
	return w.process(w.submit(w.bot, submission))
}

// proposeWithKey is propose with an Idempotency-Key.
func (w *world) proposeWithKey(submission api.Submission, key string) *models.Action {
	w.t.Helper()
	a, _, err := w.Submit(w.ctx, w.bot, submission, key)
	testenv.Must(w.t, err)
	return w.process(a)
}

func (w *world) refund(order string, amount float64) *models.Action {
	w.t.Helper()
	return w.propose(refundOf(order, amount))
}

// approved returns a refund that a reviewer has approved and no worker has yet taken up.
func (w *world) approved(order string) *models.Action {
	w.t.Helper()
	return w.is(w.approve(w.refund(order, medium), w.rex), api.StatusApproved)
}

// unknown returns an allowed refund that the shop made, but never confirmed.
func (w *world) unknown(order string) *models.Action {
	w.t.Helper()
	w.shop.next(performAndAnswer(500, ""))
	return w.is(w.refund(order, small), api.StatusUnknown)
}

func (w *world) process(a *models.Action) *models.Action {
	w.t.Helper()
	testenv.Must(w.t, w.worker.Process(w.ctx, a.ID))
	return w.reload(a)
}

// processUntil has a worker take the action as far as a gate. finish opens the gate and waits for the worker.
func (w *world) processUntil(g *gate, a *models.Action) (finish func() *models.Action) {
	w.t.Helper()
	wait := w.background(func() error { return w.worker.Process(w.ctx, a.ID) })
	g.awaitArrival()
	return func() *models.Action {
		w.t.Helper()
		g.open()
		testenv.Must(w.t, wait())
		return w.reload(a)
	}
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

// background runs fn beside the test, which does not end before fn has.
func (w *world) background(fn func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	wait = sync.OnceValue(func() error { return <-done })
	w.t.Cleanup(func() { _ = wait() })
	return wait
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

// vote names the digest that a holds, as a tab that was opened at that time would.
func (w *world) vote(a *models.Action, voter auth.Caller, vote api.Vote) error {
	_, err := w.Vote(w.ctx, voter, a.ID, api.Ballot{Vote: vote, ReviewDigest: a.ReviewDigest})
	return err
}

func (w *world) approve(a *models.Action, voters ...auth.Caller) *models.Action {
	w.t.Helper()
	for _, voter := range voters {
		testenv.Must(w.t, w.vote(a, voter, api.Approve))
	}
	return w.reload(a)
}

func (w *world) cancel(a *models.Action, by auth.Caller) error {
	_, err := w.Cancel(w.ctx, by, a.ID)
	return err
}

func (w *world) resolve(a *models.Action, by auth.Caller, outcome api.Status) error {
	_, err := w.Resolve(w.ctx, by, a.ID, api.Resolution{Outcome: outcome, Comment: "I looked in the shop"})
	return err
}

func (w *world) reload(a *models.Action) *models.Action {
	w.t.Helper()
	fresh, err := w.Get(w.ctx, w.admin, a.ID)
	testenv.Must(w.t, err)
	return fresh
}

func (w *world) card(a *models.Action, viewer auth.Caller) *inbox.Card {
	w.t.Helper()
	card, err := w.Card(w.ctx, viewer, a.ID)
	testenv.Must(w.t, err)
	return card
}

// set writes one of the action's columns behind Twokey's back.
func set[Value any](w *world, a *models.Action, column string, value Value) {
	w.t.Helper()
	dbtest.Exec(w.t, w.db, "UPDATE actions SET "+column+" = ? WHERE id = ?", value, a.ID)
}

// pass puts one of the action's deadlines in the past.
func (w *world) pass(a *models.Action, deadline string) { set(w, a, deadline, 1) }

// skipWait ends the action's pause or lease, as time would.
func (w *world) skipWait(a *models.Action) *models.Action {
	dbtest.Exec(w.t, w.db, "UPDATE actions SET busy_until = 1, due_at = 1 WHERE id = ?", a.ID)
	return a
}

// is checks the stored action's status, and its code if that is not the status itself.
func (w *world) is(a *models.Action, status api.Status, code ...api.Code) *models.Action {
	w.t.Helper()
	a, want := w.reload(a), append(code, api.Code(status))[0]
	if a.Status != status || a.Code != want {
		w.t.Fatalf("the action is %s (%s), want %s (%s): %s", a.Status, a.Code, status, want, describe.Message(a))
	}
	return a
}

func (w *world) await(a *models.Action, status api.Status) *models.Action {
	w.t.Helper()
	testenv.Eventually(w.t, "the action is "+string(status), func() bool { return w.reload(a).Status == status })
	return w.reload(a)
}

func (w *world) refused(err error, code api.ProblemCode, words ...string) {
	w.t.Helper()
	if api.ProblemCodeOf(err) != code {
		w.t.Fatalf("got %q (%v), want the problem %q", api.ProblemCodeOf(err), err, code)
	}
	testenv.Contains(w.t, err.Error(), words...)
}

// events returns the action's events, or only those of the given types.
func (w *world) events(a *models.Action, types ...audit.Type) []api.Event {
	w.t.Helper()
	page, err := w.Events(w.ctx, w.auditor, a.ID, "", 1000)
	testenv.Must(w.t, err)
	return slices.DeleteFunc(page.Items, func(e api.Event) bool { return len(types) > 0 && !slices.Contains(types, audit.Type(e.Type)) })
}

// history lists the types of the action's events on one line.
func (w *world) history(a *models.Action) string {
	w.t.Helper()
	var types []string
	for _, event := range w.events(a) {
		types = append(types, strings.TrimPrefix(event.Type, "action."))
	}
	return strings.Join(types, " ")
}

func (w *world) verifyLog() error {
	if err := w.log.Seal(w.ctx); err != nil {
		return err
	}
	_, err := w.log.Verify(w.ctx)
	return err
}

func ids(actions ...*models.Action) []string {
	list := make([]string, len(actions))
	for i, a := range actions {
		list[i] = a.ID
	}
	return list
}
