package approvals_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// scene is the people, agents and shop of a test, and the steps that they take on either backend.
type scene struct {
	t       *testing.T
	ctx     context.Context
	shop    *shop
	backend backend

	// bot is owned by olga. sam and sue are in support, fay in finance, bo in both, and rex in neither.
	bot, otherBot                auth.Caller
	sam, sue, fay, bo, rex, olga auth.Caller
	admin, auditor               auth.Caller
}

// backend keeps a scene's actions: a world in a database, or a simulation in memory.
type backend interface {
	Submit(ctx context.Context, caller auth.Caller, submission api.Submission, key string) (*models.Action, bool, error)
	Vote(ctx context.Context, voter auth.Caller, id string, ballot api.Ballot) (*models.Action, error)
	Withdraw(ctx context.Context, voter auth.Caller, id string) (*models.Action, error)
	Cancel(ctx context.Context, caller auth.Caller, id string) (*models.Action, error)
	Resolve(ctx context.Context, caller auth.Caller, id string, resolution api.Resolution) (*models.Action, error)
	Process(ctx context.Context, id string) error

	addAgent(agent auth.NewAgent) auth.Caller
	addPerson(name string, roles []models.Role, groups ...string) auth.Caller
	enforce(next *policy.Policy)
	action(id string) *models.Action
	eventsOf(id string) []api.Event
	setColumns(id string, value any, columns ...string)
}

func (w *scene) populate() {
	addAgent, addPerson := w.backend.addAgent, w.backend.addPerson
	w.bot = addAgent(auth.NewAgent{Name: "bot", Profile: "support", Owner: "olga@example.com"})
	w.otherBot = addAgent(auth.NewAgent{Name: "other-bot", Profile: "sales"})
	reviewer := []models.Role{models.RoleReviewer}
	w.sam, w.sue = addPerson("sam", reviewer, "support"), addPerson("sue", reviewer, "support")
	w.fay, w.bo = addPerson("fay", reviewer, "finance"), addPerson("bo", reviewer, "support", "finance")
	w.rex, w.olga = addPerson("rex", reviewer), addPerson("olga", reviewer, "support")
	w.admin = addPerson("admin", []models.Role{models.RoleAdmin})
	w.auditor = addPerson("auditor", []models.Role{models.RoleAuditor})
}

// set writes one of the action's columns behind Twokey's back.
func (w *scene) set(a *models.Action, column string, value any) {
	w.t.Helper()
	w.backend.setColumns(a.ID, value, column)
}

func (w *scene) load(rules string, edits ...edit) *policy.Policy {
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

func (w *scene) publish(rules string, edits ...edit) *policy.Policy {
	w.t.Helper()
	next := w.load(rules, edits...)
	w.backend.enforce(next)
	return next
}

func (w *scene) submit(agent auth.Caller, submission api.Submission) *models.Action {
	w.t.Helper()
	a, _, err := w.backend.Submit(w.ctx, agent, submission, "")
	testenv.Must(w.t, err)
	return a
}

// propose submits as bot, and takes the action as far as it goes without a person.
func (w *scene) propose(submission api.Submission) *models.Action {
	w.t.Helper()
	return w.process(w.submit(w.bot, submission))
}

// proposeWithKey is propose with an Idempotency-Key.
func (w *scene) proposeWithKey(submission api.Submission, key string) *models.Action {
	w.t.Helper()
	a, _, err := w.backend.Submit(w.ctx, w.bot, submission, key)
	testenv.Must(w.t, err)
	return w.process(a)
}

func (w *scene) refund(order string, amount float64) *models.Action {
	w.t.Helper()
	return w.propose(refundOf(order, amount))
}

// approved returns a refund that a reviewer has approved and no worker has yet taken up.
func (w *scene) approved(order string) *models.Action {
	w.t.Helper()
	return w.is(w.approve(w.refund(order, medium), w.rex), api.StatusApproved)
}

// unknown returns an allowed refund that the shop made, but never confirmed.
func (w *scene) unknown(order string) *models.Action {
	w.t.Helper()
	w.shop.next(performAndAnswer(500, ""))
	return w.is(w.refund(order, small), api.StatusUnknown)
}

func (w *scene) process(a *models.Action) *models.Action {
	w.t.Helper()
	testenv.Must(w.t, w.backend.Process(w.ctx, a.ID))
	return w.reload(a)
}

// processUntil has a worker take the action as far as a gate. finish opens the gate and waits for the worker.
func (w *scene) processUntil(g *gate, a *models.Action) (finish func() *models.Action) {
	w.t.Helper()
	wait := w.background(func() error { return w.backend.Process(w.ctx, a.ID) })
	g.awaitArrival()
	return func() *models.Action {
		w.t.Helper()
		g.open()
		testenv.Must(w.t, wait())
		return w.reload(a)
	}
}

// background runs fn beside the test, which does not end before fn has.
func (w *scene) background(fn func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	wait = sync.OnceValue(func() error { return <-done })
	w.t.Cleanup(func() { _ = wait() })
	return wait
}

// vote names the digest that a holds, as a tab that was opened at that time would.
func (w *scene) vote(a *models.Action, voter auth.Caller, vote api.Vote) error {
	_, err := w.backend.Vote(w.ctx, voter, a.ID, api.Ballot{Vote: vote, ReviewDigest: a.ReviewDigest})
	return err
}

func (w *scene) approve(a *models.Action, voters ...auth.Caller) *models.Action {
	w.t.Helper()
	for _, voter := range voters {
		testenv.Must(w.t, w.vote(a, voter, api.Approve))
	}
	return w.reload(a)
}

func (w *scene) cancel(a *models.Action, by auth.Caller) error {
	_, err := w.backend.Cancel(w.ctx, by, a.ID)
	return err
}

func (w *scene) resolve(a *models.Action, by auth.Caller, outcome api.Status) error {
	_, err := w.backend.Resolve(w.ctx, by, a.ID, api.Resolution{Outcome: outcome, Comment: "I looked in the shop"})
	return err
}

func (w *scene) reload(a *models.Action) *models.Action {
	w.t.Helper()
	return w.backend.action(a.ID)
}

// pass puts one of the action's deadlines in the past.
func (w *scene) pass(a *models.Action, deadline string) { w.set(a, deadline, 1) }

// skipWait ends the action's pause or lease, as time would.
func (w *scene) skipWait(a *models.Action) *models.Action {
	w.backend.setColumns(a.ID, 1, "busy_until", "due_at")
	return a
}

// is checks the stored action's status, and its code if that is not the status itself.
func (w *scene) is(a *models.Action, status api.Status, code ...api.Code) *models.Action {
	w.t.Helper()
	a, want := w.reload(a), append(code, api.Code(status))[0]
	if a.Status != status || a.Code != want {
		w.t.Fatalf("the action is %s (%s), want %s (%s): %s", a.Status, a.Code, status, want, describe.Message(a))
	}
	return a
}

func (w *scene) await(a *models.Action, status api.Status) *models.Action {
	w.t.Helper()
	testenv.Eventually(w.t, "the action is "+string(status), func() bool { return w.reload(a).Status == status })
	return w.reload(a)
}

func (w *scene) refused(err error, code api.ProblemCode, words ...string) {
	w.t.Helper()
	if api.ProblemCodeOf(err) != code {
		w.t.Fatalf("got %q (%v), want the problem %q", api.ProblemCodeOf(err), err, code)
	}
	testenv.Contains(w.t, err.Error(), words...)
}

// events returns the action's events, or only those of the given types.
func (w *scene) events(a *models.Action, types ...audit.Type) []api.Event {
	w.t.Helper()
	return slices.DeleteFunc(w.backend.eventsOf(a.ID), func(e api.Event) bool { return len(types) > 0 && !slices.Contains(types, audit.Type(e.Type)) })
}

// history lists the types of the action's events on one line.
func (w *scene) history(a *models.Action) string {
	w.t.Helper()
	var types []string
	for _, event := range w.events(a) {
		types = append(types, strings.TrimPrefix(event.Type, "action."))
	}
	return strings.Join(types, " ")
}
