package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// withToolRunner runs a test on both deployments, and hands it the process that calls the tools.
func withToolRunner(t *testing.T, test func(t *testing.T, r *rig, runner *throwaway.Process)) {
	t.Helper()
	t.Parallel()
	for name, deploy := range map[string]func(*testing.T) *rig{"embedded": embedded, "distributed": distributed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := deploy(t)
			r.agentKey = r.twokey("agent", "add", "support-bot", "--profile", "support")
			test(t, r, r.boot())
		})
	}
}

// boot starts the deployment's processes, and returns the one that calls the tools.
func (r *rig) boot() *throwaway.Process {
	r.t.Helper()
	r.server = r.startServer()
	r.agent = client.New(r.server.URL, r.agentKey)
	if r.redis == nil {
		return r.server.Process
	}
	return r.startWorker()
}

// replaceRunner starts another process in place of the one that called the tools.
func (r *rig) replaceRunner() {
	r.t.Helper()
	if r.redis == nil {
		r.boot()
	} else {
		r.startWorker()
	}
}

func (r *rig) submitOnly(submission api.Submission) *api.Action {
	r.t.Helper()
	action, err := r.agent.Submit(r.t.Context(), submission, "")
	testenv.Must(r.t, err)
	return action
}

// slowShop pays at once, and keeps its answers back until it is released.
type slowShop struct {
	t       *testing.T
	release func()

	mu sync.Mutex
	// keys holds the Idempotency-Key of each call that the shop has handled.
	keys []string
}

func (r *rig) withholdAnswers() *slowShop {
	released := make(chan struct{})
	slow := &slowShop{t: r.t, release: sync.OnceFunc(func() { close(released) })}
	r.t.Cleanup(slow.release)
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, shop http.Handler) {
		answer := httptest.NewRecorder()
		shop.ServeHTTP(answer, request)
		slow.mu.Lock()
		slow.keys = append(slow.keys, request.Header.Get("Idempotency-Key"))
		slow.mu.Unlock()
		<-released
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = io.Copy(w, answer.Body) // The caller may have been killed.
	})))
	return slow
}

func (s *slowShop) calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.keys)
}

func (s *slowShop) awaitCalls(n int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the shop is called", func() bool { return len(s.calls()) >= n })
}

// longPoll submits the rig's only action with the longest wait, and returns it once it is parked.
// Its being there proves that the server holds the request. The answer must come before the wait runs out.
func (r *rig) longPoll(submission api.Submission) (parked *api.Action, answer func() api.Action) {
	r.t.Helper()
	body, err := json.Marshal(submission)
	testenv.Must(r.t, err)
	ctx, cancel := context.WithTimeout(r.t.Context(), 55*time.Second)
	r.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.server.URL+"/v1/actions?wait=60", bytes.NewReader(body))
	testenv.Must(r.t, err)
	request.Header.Set("Authorization", "Bearer "+r.agentKey)

	var poll errgroup.Group
	var reply api.Action
	poll.Go(func() error {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return json.UnmarshalRead(response.Body, &reply)
	})
	testenv.Eventually(r.t, "the action is parked", func() bool {
		page, err := r.agent.List(ctx, client.ListOptions{Status: api.StatusPending})
		testenv.Must(r.t, err)
		if len(page.Items) > 0 {
			parked = &page.Items[0]
		}
		return parked != nil
	})
	return parked, func() api.Action {
		r.t.Helper()
		testenv.Must(r.t, poll.Wait())
		return reply
	}
}

func (r *rig) probe(path string, wantStatus int, wantText ...string) {
	r.t.Helper()
	status, body := newFormUser(r.t).visit(r.server.URL+path, nil)
	testenv.Contains(r.t, body, wantText...)
	testenv.Equal(r.t, status, wantStatus)
}

func TestAHalfApprovedRefundSurvivesEverythingBeingKilled(t *testing.T) {
	withToolRunner(t, func(t *testing.T, r *rig, runner *throwaway.Process) {
		slow := r.withholdAnswers()
		slow.release()
		action := r.propose(refund("refund_order", r.newOrder(), 1250.5))
		r.vote(r.tokenReviewer("support"), action, api.Approve)
		before := r.current(action.ID)
		testenv.Equal(t, before.Approvals, api.Approvals{Needed: 2, Given: 1})

		runner.Kill()
		r.server.Kill()
		if r.redis != nil {
			testenv.Must(t, errors.Join(r.redis.Halt(), r.redis.Resume(t.Context())))
		}
		r.boot()
		after := r.current(action.ID)
		after.ReviewURL = before.ReviewURL // The new server has another port.
		testenv.Equal(t, after, before)
		r.paid()

		r.vote(r.tokenReviewer("finance"), action, api.Approve)
		testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
		r.paid(125050)
		testenv.Equal(t, len(slow.calls()), 1)
		testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
	})
}

// Both kinds of tool share the one crash, since each crash costs a lease's wait.
func TestAfterACrashMidCallOnlyAnIdempotentCallIsSentAgain(t *testing.T) {
	withToolRunner(t, func(t *testing.T, r *rig, runner *throwaway.Process) {
		slow := r.withholdAnswers()
		idempotent := r.submitOnly(refund("refund_order", r.newOrder(), 20))
		slow.awaitCalls(1)
		once := r.submitOnly(refund("refund_once", r.newOrder(), 30))
		slow.awaitCalls(2)
		runner.Kill()
		slow.release()
		r.replaceRunner()

		idempotent, once = r.finished(idempotent.ID), r.finished(once.ID)
		testenv.Equal(t, idempotent.Status, api.StatusSucceeded)
		testenv.Equal(t, once.Status, api.StatusUnknown)
		r.paid(2000, 3000)
		testenv.Equal(t, slow.calls(), []string{idempotent.IdempotencyKey, once.IdempotencyKey, idempotent.IdempotencyKey})
	})
}

func TestWorkIsAcceptedAndDoneWithoutRedis(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	support := r.tokenReviewer("support")
	reviewed := r.propose(refund("refund_order", r.newOrder(), 500))

	testenv.Must(t, r.redis.Halt())
	r.probe("/readyz", http.StatusOK, `"queue":"unavailable"`)
	testenv.Equal(t, r.vote(support, reviewed, api.Approve).Status, api.StatusApproved)
	unasked := r.submitOnly(refund("refund_order", r.newOrder(), 20))
	testenv.Equal(t, unasked.Status, api.StatusSubmitted)
	// Without this, the jobs could still be on their way when Redis is back.
	testenv.Eventually(t, "the server loses a job", func() bool { return strings.Contains(r.server.Output(), "Redis is unreachable") })

	testenv.Equal(t, r.finished(reviewed.ID).Status, api.StatusSucceeded)
	testenv.Must(t, r.redis.Resume(t.Context()))
	testenv.Equal(t, r.finished(unasked.ID).Status, api.StatusSucceeded)
	ledger := r.shop.Ledger()
	testenv.Equal(t, len(ledger), 2)
	testenv.Equal(t, ledger[0].Amount+ledger[1].Amount, 52000)
}

func TestAnAnswerThatComesWhilePostgreSQLIsDownIsRecordedAfterwards(t *testing.T) {
	t.Parallel()
	postgres, redis := testenv.OwnPostgres(t), testenv.Redis(t)
	r := embedded(t)
	r.redis = redis
	r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+postgres.URL, "TWOKEY_REDIS_URL="+redis.URL, "TWOKEY_SECRET="+testenv.Secret)
	r.start()
	slow := r.withholdAnswers()
	action := r.submitOnly(refund("refund_once", r.newOrder(), 20))
	slow.awaitCalls(1)

	testenv.Must(t, postgres.Halt())
	slow.release()
	testenv.Eventually(t, "the worker has the answer", func() bool { return strings.Contains(r.Output(), "cannot record a result yet") })
	_, getErr := r.agent.Get(t.Context(), action.ID)
	_, submitErr := r.agent.Submit(t.Context(), refund("refund_once", r.newOrder(), 30), "")
	for _, err := range []error{getErr, submitErr} {
		if problem, ok := errors.AsType[*api.Problem](err); !ok || problem.Status != http.StatusServiceUnavailable {
			t.Errorf("got %#v, want a 503", err)
		}
	}
	r.probe("/healthz", http.StatusOK)
	r.probe("/readyz", http.StatusServiceUnavailable, `"database":"unavailable"`)

	testenv.Must(t, postgres.Resume(t.Context()))
	done := r.finished(action.ID)
	testenv.Equal(t, done.Status, api.StatusSucceeded)
	testenv.Contains(t, string(done.Output), r.shop.Ledger()[0].ID)
	r.paid(2000)
	testenv.Equal(t, len(slow.calls()), 1)
}

func TestAGracefulStopLetsACallFinishAndRecordsIt(t *testing.T) {
	withToolRunner(t, func(t *testing.T, r *rig, runner *throwaway.Process) {
		slow := r.withholdAnswers()
		action := r.submitOnly(refund("refund_once", r.newOrder(), 20))
		slow.awaitCalls(1)
		r.signalAndAwait(runner, syscall.SIGTERM, "stopping once")
		slow.release()
		testenv.Must(t, runner.Wait())

		if r.redis == nil {
			r.boot()
		}
		testenv.Equal(t, r.current(action.ID).Status, api.StatusSucceeded)
		r.paid(2000)
		testenv.Equal(t, len(slow.calls()), 1)
	})
}

func TestAGracefulStopAnswersALongPollWithTheActionAsItStands(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	action, answer := r.longPoll(refund("refund_order", r.newOrder(), 500))
	r.server.Signal(syscall.SIGTERM)
	reply := answer()
	testenv.Equal(t, reply.ID, action.ID)
	testenv.Equal(t, reply.Status, api.StatusPending)
	testenv.Must(t, r.server.Wait())
	r.paid()
}
