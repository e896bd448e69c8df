package approvals_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// simulation is a scene with no database, for rules that need no SQL, lock or running worker. Every step goes through Decide.
type simulation struct {
	*scene
	*approvals.Memory
	// canned is nil if the simulation has a real executor.
	canned *cannedTools
}

// inMemory runs a test under usualRules, with a real executor and shop.
func inMemory(t *testing.T, test func(t *testing.T, w *simulation)) {
	t.Helper()
	t.Parallel()
	w := newSimulation(t, newShop(t))
	w.Tools, w.canned = newExecutor(t, ""), nil
	w.publish(usualRules)
	test(t, w)
}

// table runs each case in a simulation of its own, under usualRules and with canned tools.
func table[Case any](t *testing.T, cases map[string]Case, test func(t *testing.T, w *simulation, c Case)) {
	t.Helper()
	t.Parallel()
	usual := newSimulation(t, newOfflineShop(t)).load(usualRules)
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			w := newSimulation(t, newOfflineShop(t))
			w.enforce(usual)
			test(t, w, c)
		})
	}
}

var simulationKeys = sync.OnceValues(func() (*keyring.Keyring, error) { return keyring.New(testenv.Secret) })

// newSimulation returns one with canned tools and no policy.
func newSimulation(t *testing.T, shop *shop) *simulation {
	keys, err := simulationKeys()
	testenv.Must(t, err)
	w := &simulation{canned: &cannedTools{shop: shop}}
	w.Memory = approvals.NewMemory(keys, w.canned, frozen())
	w.scene, w.Strict = &scene{t: t, ctx: t.Context(), shop: shop, backend: w}, true
	w.populate()
	return w
}

func (w *simulation) addAgent(agent auth.NewAgent) auth.Caller {
	w.Agents[agent.Name] = &models.Agent{Name: agent.Name, Profile: agent.Profile, Owner: agent.Owner}
	return auth.Caller{Agent: w.Agents[agent.Name]}
}

func (w *simulation) addPerson(name string, roles []models.Role, groups ...string) auth.Caller {
	w.People[name] = &models.Person{ID: name, Email: name + "@example.com", Roles: roles, Groups: groups}
	return auth.Caller{Person: w.People[name], Via: models.CredentialSession}
}

func (w *simulation) enforce(next *policy.Policy)     { w.Policy = next }
func (w *simulation) action(id string) *models.Action { return w.Action(id) }
func (w *simulation) eventsOf(id string) []api.Event  { return w.Events(id) }

func (w *simulation) setColumns(id string, value any, columns ...string) {
	for _, column := range columns {
		w.Set(id, column, value)
	}
}

// cannedTools reaches a shop with no network.
type cannedTools struct {
	shop *shop
	// results are given to the coming calls and look-ups, one each, in the shop's stead.
	results []executor.Result
	// afterRead runs once, after the next target has been read and before its reader has the answer.
	afterRead func()
}

// answer scripts the coming calls and look-ups.
func (c *cannedTools) answer(results ...executor.Result) { c.results = append(c.results, results...) }

func (c *cannedTools) Read(_ context.Context, request calls.Request) (calls.Document, error) {
	if meanwhile := c.afterRead; meanwhile != nil {
		c.afterRead = nil
		defer meanwhile()
	}
	switch found := c.shop.orders[path.Base(request.URL.String())]; {
	case c.shop.unreadable:
		return calls.Document{}, errors.New("the shop answered 503")
	case found == nil:
		return calls.Document{}, calls.ErrTargetNotFound
	default:
		return calls.Document{Body: canon.Marshal(found), ETag: found.etag()}, nil
	}
}

func (*cannedTools) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, errors.ErrUnsupported
}

func (c *cannedTools) LookUp(context.Context, calls.Call, string) executor.Result {
	if len(c.results) == 0 {
		c.shop.t.Fatal("a look-up was made that the test did not expect")
	}
	result := c.results[0]
	c.results = c.results[1:]
	return result
}

func (c *cannedTools) Run(ctx context.Context, sent calls.Call, key string) (result executor.Result) {
	address := strings.TrimPrefix(sent.HTTP.URL.String(), c.shop.URL)
	arrived := call{Path: address, Body: string(sent.HTTP.Body), Key: key, IfMatch: sent.IfMatch}
	if len(c.results) > 0 {
		c.shop.calls = append(c.shop.calls, arrived)
		return c.LookUp(ctx, sent, key)
	}
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case http.ErrAbortHandler:
			result = executor.Result{Cause: "the connection broke", Lingering: true}
		default:
			panic(cause)
		}
	}()
	route, _, _ := strings.Cut(strings.TrimPrefix(address, "/tools/"), "?")
	tool, id, _ := strings.Cut(route, "/")
	answer := httptest.NewRecorder()
	c.shop.take(answer, arrived, tool, id)
	outcomes := map[int]executor.Outcome{200: executor.Succeeded, 412: executor.TargetChanged, 422: executor.Refused, 429: executor.Deferred}
	return executor.Result{
		Outcome: outcomes[answer.Code], Status: answer.Code, Output: answer.Body.Bytes(), Cause: fmt.Sprint("the tool answered ", answer.Code),
	}
}
