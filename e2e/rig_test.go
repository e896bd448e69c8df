package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

const (
	password  = "correct horse battery"
	shopToken = "the-shop's-own-token"
)

// rig is a deployment in an empty folder, with a shop behind it.
type rig struct {
	*throwaway.Deployment
	t    *testing.T
	shop *shop.Shop
	// database is PostgreSQL's URL. It is empty, and redis nil, in the embedded deployment.
	database string
	redis    *throwaway.Service

	// These are set by start.
	server   *throwaway.Server
	agentKey string
	agent    *client.Client

	orders    atomic.Int64
	intercept atomic.Pointer[interceptor]
}

// interceptor stands in front of the shop's writes.
type interceptor func(w http.ResponseWriter, r *http.Request, shop http.Handler)

// embedded returns a rig with the tests' policy file, and nothing running.
func embedded(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t, shop: shop.New(shopToken, shop.Data{})}
	handler := r.shop.Handler()
	shopServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if intercept := r.intercept.Load(); intercept != nil && request.Method == http.MethodPost {
			(*intercept)(w, request, handler)
			return
		}
		handler.ServeHTTP(w, request)
	}))
	t.Cleanup(shopServer.Close)
	r.Deployment = &throwaway.Deployment{Bin: bin, Dir: t.TempDir(), Env: []string{
		"SHOP_URL=" + shopServer.URL, "SHOP_TOKEN=" + shopToken,
		"GORACE=atexit_sleep_ms=0",
	}}
	policy, err := os.ReadFile("testdata/twokey.yaml")
	testenv.Must(t, err)
	r.writePolicy(string(policy))
	t.Cleanup(r.close)
	return r
}

// distributed is embedded, on PostgreSQL and Redis.
func distributed(t *testing.T) *rig {
	t.Helper()
	database, redis := testenv.PostgresURL(t), testenv.Redis(t)
	r := embedded(t)
	r.database, r.redis = database, redis
	r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+database, "TWOKEY_REDIS_URL="+redis.URL, "TWOKEY_SECRET="+testenv.Secret)
	return r
}

// bothDeployments runs a test on a started rig of each kind.
func bothDeployments(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	t.Parallel()
	for name, deploy := range map[string]func(*testing.T) *rig{"embedded": embedded, "distributed": distributed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, deploy(t).start())
		})
	}
}

func (r *rig) close() {
	if err := r.Close(); err != nil {
		r.t.Errorf("a process did not stop cleanly: %v", err)
	}
	if r.t.Failed() {
		r.t.Log(r.Output())
	}
	testenv.Lacks(r.t, r.Output(), shopToken, password, testenv.Secret, "twk_user_", "DATA RACE")
}

// start runs a server, and a worker if it needs one, and adds the agent support-bot.
func (r *rig) start(serverArgs ...string) *rig {
	r.t.Helper()
	r.server = r.startServer(serverArgs...)
	if r.redis != nil {
		r.startWorker()
	}
	r.addAgent()
	return r
}

func (r *rig) addAgent() {
	r.t.Helper()
	r.agentKey = r.twokey("agent", "add", "support-bot", "--profile", "support")
	r.agent = client.New(r.server.URL, r.agentKey)
}

func (r *rig) startServer(args ...string) *throwaway.Server {
	r.t.Helper()
	server, err := r.StartServer(r.t.Context(), args...)
	testenv.Must(r.t, err)
	return server
}

func (r *rig) startWorker(args ...string) *throwaway.Process {
	r.t.Helper()
	worker, err := r.StartWorker(r.t.Context(), args...)
	testenv.Must(r.t, err)
	return worker
}

func (r *rig) writePolicy(text string) {
	r.t.Helper()
	testenv.Must(r.t, os.WriteFile(filepath.Join(r.Dir, "twokey.yaml"), []byte(text), 0o600))
}

// twokey runs a command that must succeed, with the tests' password on standard input.
func (r *rig) twokey(args ...string) string {
	r.t.Helper()
	output, err := r.Twokey(r.t.Context(), password+"\n", args...)
	testenv.Must(r.t, err)
	return output
}

// addReviewer adds NAME@example.com to a group, and returns the address.
func (r *rig) addReviewer(name, group string) string {
	r.t.Helper()
	return r.addPerson(name, "--role", "reviewer", "--group", group)
}

func (r *rig) addPerson(name string, access ...string) string {
	r.t.Helper()
	email := name + "@example.com"
	r.twokey(append([]string{"user", "add", email, "--password-stdin"}, access...)...)
	return email
}

// clientOf returns a client with a new token of the person's.
func (r *rig) clientOf(email string) *client.Client {
	r.t.Helper()
	return client.New(r.server.URL, r.twokey("user", "token", email))
}

// newOrder puts a delivered order of $5,000 in the shop.
func (r *rig) newOrder() string {
	id := fmt.Sprintf("#%d", 1000+r.orders.Add(1))
	r.shop.Put(shop.Order{
		ID: id, CustomerID: "customer_1", Status: shop.Delivered,
		Items:    []shop.Item{{ID: "desk", Name: "Desk", Price: 500000}},
		Payments: []shop.Payment{{Type: "payment", Amount: 500000, MethodID: "card_1"}},
	})
	return id
}

func refund(tool, order string, dollars float64) api.Submission {
	return api.Submission{Tool: tool, Arguments: fmt.Appendf(nil, `{"order_id": %q, "amount": %v}`, order, dollars)}
}

// propose submits an action, and returns it once it is parked or done.
func (r *rig) propose(submission api.Submission) *api.Action {
	r.t.Helper()
	action, err := r.agent.Submit(r.t.Context(), submission, "")
	testenv.Must(r.t, err)
	return r.await(action.ID, func(a *api.Action) bool { return a.Done || a.Status == api.StatusPending })
}

// await returns the action once it meets a condition.
func (r *rig) await(id string, reached func(*api.Action) bool) (action *api.Action) {
	r.t.Helper()
	testenv.Eventually(r.t, "the action "+id+" gets there", func() bool {
		var err error
		action, err = r.agent.Get(r.t.Context(), id)
		return err == nil && reached(action)
	})
	return action
}

func (r *rig) finished(id string) *api.Action {
	r.t.Helper()
	return r.await(id, func(a *api.Action) bool { return a.Done })
}

func (r *rig) vote(voter *client.Client, action *api.Action, vote api.Vote) *api.Action {
	r.t.Helper()
	voted, err := voter.Vote(r.t.Context(), action.ID, api.Ballot{Vote: vote, ReviewDigest: action.ReviewDigest})
	testenv.Must(r.t, err)
	return voted
}

// paid checks the shop's own ledger.
func (r *rig) paid(want ...shop.Cents) {
	r.t.Helper()
	var got []shop.Cents
	for _, refund := range r.shop.Ledger() {
		got = append(got, refund.Amount)
	}
	testenv.Equal(r.t, got, want)
}
