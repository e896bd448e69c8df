package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// reviewerToken adds GROUP@example.com with no password, whose hashing would be most of the cost.
func (r *rig) reviewerToken(group string) string {
	r.t.Helper()
	r.twokey("user", "add", group+"@example.com", "--role", "reviewer", "--group", group)
	return r.twokey("user", "token", group+"@example.com")
}

func (r *rig) tokenReviewer(group string) *client.Client {
	r.t.Helper()
	return client.New(r.server.URL, r.reviewerToken(group))
}

func (r *rig) current(id string) *api.Action {
	r.t.Helper()
	action, err := r.agent.Get(r.t.Context(), id)
	testenv.Must(r.t, err)
	return action
}

func (r *rig) policyText() string {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.Dir, "twokey.yaml"))
	testenv.Must(r.t, err)
	return string(text)
}

// signalAndAwait signals a process, and returns what it prints from then until the expected text.
func (r *rig) signalAndAwait(process *throwaway.Process, signal os.Signal, expected string) (since string) {
	r.t.Helper()
	before := len(process.Output())
	process.Signal(signal)
	testenv.Eventually(r.t, "the process says: "+expected, func() bool {
		since = process.Output()[before:]
		return strings.Contains(since, expected)
	})
	return since
}

func (r *rig) reloadPolicy(expected string) string {
	r.t.Helper()
	return r.signalAndAwait(r.server.Process, syscall.SIGHUP, expected)
}

func TestWithNoPolicyEverythingIsDeniedUntilOneIsLoaded(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	policy := r.policyText()
	testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
	r.start()
	testenv.Contains(t, r.server.Output(), "every action is denied", "twokey init")
	denied := r.propose(refund("refund_order", r.newOrder(), 20))
	testenv.Equal(t, denied.Status, api.StatusDenied)
	testenv.Equal(t, denied.Code, api.CodeToolNotAllowed)
	r.paid()

	r.writePolicy(policy)
	r.reloadPolicy("the policy is in force")
	testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 20)).Status, api.StatusSucceeded)
	r.paid(2000)
}

func TestSIGHUPLoadsAGoodPolicyAndKeepsItOverABadOrMissingOne(t *testing.T) {
	bothDeployments(t, func(t *testing.T, r *rig) {
		waiting := r.propose(refund("refund_order", r.newOrder(), 500))
		testenv.Equal(t, waiting.Status, api.StatusPending)

		frozen := r.policyText() + "  - {name: freeze, tools: [refund_order], decision: deny}\n"
		r.writePolicy(frozen)
		r.reloadPolicy("the policy is in force")
		testenv.Equal(t, r.finished(waiting.ID).Code, api.CodePolicyViolation)
		stillFrozen := func() {
			t.Helper()
			testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 20)).Code, api.CodePolicyViolation)
		}

		r.writePolicy(strings.Replace(frozen, "decision: deny", "decision: perhaps", 1))
		testenv.Contains(t, r.reloadPolicy("the last good policy stays"), fmt.Sprintf("twokey.yaml:%d", strings.Count(frozen, "\n")))
		stillFrozen()

		testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
		testenv.Contains(t, r.reloadPolicy("the last good policy stays"), "cannot be read")
		stillFrozen()
		r.paid()
	})
}

func TestPostgreSQLIsOpenedOnlyWithItsOwnSecret(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	r.twokey("agent", "add", "bot", "--profile", "support")
	r.Env = append(r.Env, "TWOKEY_LISTEN=127.0.0.1:0")
	for secret, cause := range map[string]string{
		"":                      "TWOKEY_SECRET is required",
		strings.Repeat("s", 31): "needs at least 32",
		strings.Repeat("s", 32): "not the one that this database was set up with",
	} {
		r.Env = append(r.Env, "TWOKEY_SECRET="+secret)
		r.runProgram("server").refuses(t, cause)
		r.runProgram("worker").refuses(t, cause)
		r.runProgram("twokey", "audit", "verify").refuses(t, cause)
	}
}

func TestTheEmbeddedDatabaseIsOpenedOnlyWithItsOwnSecret(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.twokey("agent", "add", "bot", "--profile", "support")
	r.Env = append(r.Env, "TWOKEY_LISTEN=127.0.0.1:0")
	r.runProgram("server", "--secret", testenv.Secret).refuses(t, "not the one that this database was set up with")

	file := filepath.Join(r.Dir, "twokey-data", "secret")
	info, err := os.Stat(file)
	testenv.Must(t, err)
	testenv.Equal(t, info.Mode().Perm(), 0o600)
	testenv.Must(t, os.Remove(file))
	r.runProgram("server").refuses(t, "secret is missing; restore it")
}

func TestHalfADistributedDeploymentIsRefused(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	r.runProgram("worker", "--database-url=", "--redis-url=").refuses(t, "needs both")
	r.runProgram("worker", "--database-url=").refuses(t, "needs both")
	r.runProgram("worker", "--redis-url=").refuses(t, "needs both")
	r.runProgram("server", "--database-url=", "--listen", "127.0.0.1:0").refuses(t, "needs TWOKEY_DATABASE_URL")
	testenv.Equal(t, namesIn(t, r.Dir), []string{"twokey.yaml"})
}

func TestTheFirstRunLinkIsPrintedOnlyWhileThereAreNoPeople(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	first := r.startServer()
	var link string
	testenv.Eventually(t, "the link is printed", func() bool {
		link = regexp.MustCompile(`http\S+/setup/\S+`).FindString(first.Output())
		return link != ""
	})
	newFormUser(t).submit(link, url.Values{"email": {"ana@example.com"}, "password": {password}})
	_, page := newFormUser(t).visit(link, url.Values{"email": {"ben@example.com"}, "password": {password}})
	testenv.Contains(t, page, "already been used")
	testenv.Must(t, first.Stop())

	second := r.startServer()
	testenv.Must(t, second.Stop())
	testenv.Lacks(t, second.Output(), "/setup/")
}

// site is one server, as the agent and the reviewers of a two-person refund reach it.
type site struct{ agent, support, finance *client.Client }

// refundAcross submits through both sites at once, and has each cast one of the votes at once.
func refundAcross(ctx context.Context, one, other site, submission api.Submission, key string) error {
	var action, repeat *api.Action
	var both errgroup.Group
	both.Go(func() (err error) { action, err = one.agent.Submit(ctx, submission, key); return err })
	both.Go(func() (err error) { repeat, err = other.agent.Submit(ctx, submission, key); return err })
	if err := both.Wait(); err != nil {
		return err
	}
	if action.ID != repeat.ID {
		return fmt.Errorf("one idempotency key made both %s and %s", action.ID, repeat.ID)
	}
	parked, err := one.agent.WaitParked(ctx, action.ID)
	if err != nil {
		return err
	}
	if !parked.Done {
		for _, voter := range []*client.Client{one.support, other.finance} {
			both.Go(func() error {
				_, err := voter.Vote(ctx, parked.ID, api.Ballot{Vote: api.Approve, ReviewDigest: parked.ReviewDigest})
				return err
			})
		}
	}
	if err := both.Wait(); err != nil {
		return err
	}
	if action, err = other.agent.Wait(ctx, action.ID); err == nil && action.Status != api.StatusSucceeded {
		err = fmt.Errorf("%s is %s: %s", key, action.Status, action.Message)
	}
	return err
}

func TestTwoServersAndTwoWorkersPayEachRefundOnce(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	r.startWorker()
	support, finance := r.reviewerToken("support"), r.reviewerToken("finance")
	// Its own transport, so that no spare connection holds up a server's stop.
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	siteAt := func(address string) site {
		connect := func(credential string) *client.Client {
			c := client.New(address, credential)
			c.HTTP = &http.Client{Transport: transport}
			return c
		}
		return site{connect(r.agentKey), connect(support), connect(finance)}
	}
	sites := []site{siteAt(r.server.URL), siteAt(r.startServer().URL)}
	// The shop would hide a second call behind its Idempotency-Key, so the calls are counted too.
	var calls atomic.Int64
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, shop http.Handler) {
		calls.Add(1)
		shop.ServeHTTP(w, request)
	})))

	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var refunds errgroup.Group
	var want, got []shop.Cents
	contended := r.newOrder()
	for i := range 24 {
		// A third run unasked and queue for one order. The rest take two people.
		order, dollars := contended, 10+i
		if i%3 != 0 {
			order, dollars = r.newOrder(), 2000+i
		}
		want = append(want, shop.Cents(dollars*100))
		refunds.Go(func() error {
			return refundAcross(ctx, sites[i%2], sites[1-i%2], refund("refund_order", order, float64(dollars)), fmt.Sprint("refund-", i))
		})
	}
	testenv.Must(t, refunds.Wait())

	for _, paid := range r.shop.Ledger() {
		got = append(got, paid.Amount)
	}
	slices.Sort(want)
	slices.Sort(got)
	testenv.Equal(t, got, want)
	testenv.Equal(t, int(calls.Load()), len(want))
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
}

func TestAVoteOnOneServerEndsALongPollOnAnother(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	elsewhere := client.New(r.startServer().URL, r.reviewerToken("support"))
	action, answer := r.longPoll(refund("refund_order", r.newOrder(), 500))
	r.vote(elsewhere, action, api.Approve)
	testenv.Equal(t, answer().Status, api.StatusSucceeded)
	r.paid(50000)
}

func TestAWorkerAnswersProbesAndOutlivesAReloadMeantForTheServers(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	worker := r.startWorker("--worker-listen", address)
	worker.Signal(syscall.SIGHUP)
	for _, path := range []string{"/healthz", "/readyz"} {
		status, _ := newFormUser(t).visit("http://"+address+path, nil)
		testenv.Equal(t, status, http.StatusOK)
	}
	testenv.Must(t, worker.Stop())
}
