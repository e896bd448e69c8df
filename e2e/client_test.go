package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

// lossyAgent reaches the server through a proxy that cuts the connection, after the server has answered, for the first n requests.
func (r *rig) lossyAgent(n int64) *client.Client {
	server, err := url.Parse(r.server.URL)
	testenv.Must(r.t, err)
	forward := httputil.NewSingleHostReverseProxy(server)
	var requests atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if requests.Add(1) > n {
			forward.ServeHTTP(w, request)
			return
		}
		forward.ServeHTTP(httptest.NewRecorder(), request)
		panic(http.ErrAbortHandler)
	}))
	r.t.Cleanup(proxy.Close)
	agent := client.New(proxy.URL, r.agentKey)
	agent.RetryFor = testenv.Patience
	return agent
}

func (r *rig) everyAction() []api.Action {
	r.t.Helper()
	page, err := r.agent.List(r.t.Context(), client.ListOptions{})
	testenv.Must(r.t, err)
	return page.Items
}

// restartServer kills the server, does something meanwhile, and starts another at the same address.
func (r *rig) restartServer(meanwhile func()) {
	r.t.Helper()
	r.server.Kill()
	meanwhile()
	r.server = r.startServer("--listen", strings.TrimPrefix(r.server.URL, "http://"))
}

func rawRefund(id, order string, dollars float64) api.Submission {
	return api.Submission{ToolCall: fmt.Appendf(nil, `{"type": "tool_use", "id": %q, "name": "refund_once", "input": %s}`,
		id, refund("", order, dollars).Arguments)}
}

func errorAs[E error](t *testing.T, err error) E {
	t.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, found)
	}
	return found
}

func TestTheClientPaysOnceWhenAnswersAreLost(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	calls := r.withholdAnswers()
	calls.release()
	for i, submission := range []api.Submission{
		refund("refund_once", r.newOrder(), 10), rawRefund("toolu_1", r.newOrder(), 20), rawRefund("", r.newOrder(), 30),
	} {
		_, err := r.lossyAgent(2).Do(t.Context(), submission, client.Options{})
		testenv.Must(t, err)
		testenv.Equal(t, len(r.everyAction()), i+1)
	}

	// One that gives up hands over its key.
	impatient, submission := r.lossyAgent(1), refund("refund_once", r.newOrder(), 40)
	impatient.RetryFor = 0
	_, err := impatient.Do(t.Context(), submission, client.Options{})
	_, err = impatient.Do(t.Context(), submission, client.Options{IdempotencyKey: errorAs[*client.InterruptedError](t, err).IdempotencyKey})
	testenv.Must(t, err)
	testenv.Equal(t, len(r.everyAction()), 4)
	testenv.Equal(t, len(calls.calls()), 4)
	r.paid(1000, 2000, 3000, 4000)
}

func TestTheClientWaitsThroughAReviewAndARestart(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	reviewer, parked := r.tokenReviewer("support"), make(chan *api.Action, 1)
	var agent errgroup.Group
	agent.Go(func() error {
		defer close(parked)
		_, err := r.agent.Do(t.Context(), refund("refund_order", r.newOrder(), 500), client.Options{OnPending: func(a *api.Action) { parked <- a }})
		return err
	})
	action := <-parked
	testenv.Equal(t, action.ReviewURL, r.server.URL+"/actions/"+action.ID)
	r.restartServer(func() { r.paid() })
	r.vote(reviewer, action, api.Approve)
	testenv.Must(t, agent.Wait())
	r.paid(50000)
}

func TestTheClientsErrorsSayWhatBecameOfTheAction(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	ctx, reviewer := t.Context(), r.tokenReviewer("support")
	reject := client.Options{OnPending: func(a *api.Action) { r.vote(reviewer, a, api.Reject) }}

	_, err := r.agent.Do(ctx, refund("refund_order", r.newOrder(), 500), reject)
	testenv.Equal(t, errorAs[*client.UnsuccessfulError](t, err).Action.Status, api.StatusRejected)

	short, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err = r.agent.Do(short, refund("refund_order", r.newOrder(), 500), client.Options{OnPending: func(*api.Action) { cancel() }})
	testenv.ErrorIs(t, err, context.Canceled)
	left := r.current(errorAs[*client.InterruptedError](t, err).ActionID)
	testenv.Equal(t, left.Status, api.StatusPending)
	testenv.Equal(t, errorAs[*client.InterruptedError](t, client.Outcome(left)).ActionID, left.ID)

	_, err = r.agent.Get(ctx, "act_none")
	testenv.Equal(t, []bool{errors.Is(err, api.ProblemNotFound), errors.Is(err, api.ProblemForbidden)}, []bool{true, false})

	tools, err := r.agent.ToolDefinitions(ctx, api.FormatAnthropic, "")
	testenv.Must(t, err)
	testenv.Contains(t, fmt.Sprint(tools), `"input_schema"`, `"name":"refund_once"`)
	for id, submission := range map[string]api.Submission{
		"toolu_1": rawRefund("toolu_1", r.newOrder(), 500),
		"call_2":  {ToolCall: []byte(`{"id": "call_2", "function": {"name": "refund_once", "arguments": "{\"amount\": "}}`)},
	} {
		result, err := r.agent.ToolResult(ctx, submission, reject)
		testenv.Must(t, err)
		testenv.Contains(t, string(result), id, "Nothing was executed")
	}
	r.paid()

	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, shop http.Handler) {
		shop.ServeHTTP(httptest.NewRecorder(), request)
		w.WriteHeader(http.StatusInternalServerError)
	})))
	result, err := r.agent.ToolResult(ctx, rawRefund("toolu_3", r.newOrder(), 20), client.Options{})
	testenv.Equal(t, errorAs[*client.UnknownOutcomeError](t, err).Action.Status, api.StatusUnknown)
	testenv.Contains(t, string(result), "toolu_3", `"is_error":true`)
	r.paid(2000)
}
