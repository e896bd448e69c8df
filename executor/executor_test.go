package executor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// shop is a server that counts its requests.
type shop struct {
	*httptest.Server
	seen atomic.Int32
}

func serve(t *testing.T, handler http.HandlerFunc) *shop {
	s := &shop{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.seen.Add(1)
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// refusing returns a URL that refuses connections. Its port is the near end of
// a connection that we hold open, so no other program can come to listen there.
func refusing(t *testing.T) string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", serve(t, answer(http.StatusOK, "")).Listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, conn.Close()) })
	return "http://" + conn.LocalAddr().String()
}

func newExecutor(t *testing.T, secrets map[string]string) *executor.Executor {
	e := executor.New(executor.Config{Secret: func(name string) (string, bool) {
		value, found := secrets[name]
		return value, found
	}})
	t.Cleanup(e.Close)
	return e
}

func get(url string) calls.Request {
	return calls.Request{Method: http.MethodGet, URL: calls.Text{{Literal: url}}}
}

func post(url string) calls.Call {
	return calls.Call{
		HTTP:          calls.Request{Method: http.MethodPost, URL: calls.Text{{Literal: url}}},
		TimeoutMillis: testenv.Patience.Milliseconds(),
	}
}

func TestStatusDecidesTheOutcome(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, nil)
	for outcome, statuses := range map[executor.Outcome][]int{
		executor.Succeeded:     {200, 201, 204},
		executor.Deferred:      {429},
		executor.TargetChanged: {412},
		executor.Refused:       {301, 307, 308, 400, 401, 403, 404, 409, 422},
		executor.Uncertain:     {302, 303, 408, 500, 502, 503, 504, 599},
	} {
		for _, status := range statuses {
			s := serve(t, answer(status, ""))
			result := e.Run(t.Context(), post(s.URL), "key")
			lingering := status == 408 || status == 502 || status == 504
			testenv.Contains(t, result.Cause, strconv.Itoa(status))
			testenv.Equal(t, result, executor.Result{Outcome: outcome, Status: status, Cause: strings.TrimSpace(result.Cause), Lingering: lingering})
			testenv.Equal(t, s.seen.Load(), 1)
		}
	}
}

func TestCallArrivesAsReviewed(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Header["Idempotency-Key"], r.Header["If-Match"], r.Header["Content-Type"], string(body))
	})
	e, call := newExecutor(t, nil), post(s.URL+"/orders/%231%2F2?q=a+b")
	call.ReadOnly = true
	testenv.Equal(t, string(e.Run(t.Context(), call, "act_1").Output), "POST /orders/%231%2F2?q=a+b [] [] [] \n")

	call.ReadOnly, call.IfMatch, call.HTTP.Body = false, `"v7"`, []byte(`{"id":9007199254740993}`)
	testenv.Equal(t, string(e.Run(t.Context(), call, "act_1").Output),
		`POST /orders/%231%2F2?q=a+b [act_1] ["v7"] [application/json] {"id":9007199254740993}`+"\n")
}

func TestSuccessStandsWhateverTheAnswerHolds(t *testing.T) {
	t.Parallel()
	result := newExecutor(t, nil).Run(t.Context(), post(serve(t, answer(200, strings.Repeat("\x00\xff", egress.MaxAnswer))).URL), "key")
	testenv.Equal(t, result.Outcome, executor.Succeeded)
	testenv.True(t, result.Truncated)
	testenv.Equal(t, len(result.Output), egress.MaxAnswer)
}

func TestRefusedConnectionIsNotSent(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, newExecutor(t, nil).Run(t.Context(), post(refusing(t)), "key"),
		executor.Result{Outcome: executor.NotSent, Cause: "the connection was refused"})
}

func TestDroppedCallIsUncertainAndSeenOnce(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "{}")
	})
	e := newExecutor(t, nil)
	_, err := e.Read(t.Context(), get(s.URL))
	testenv.Must(t, err)
	testenv.Equal(t, e.Run(t.Context(), post(s.URL), "first").Outcome, executor.Succeeded)
	testenv.Equal(t, e.Run(t.Context(), post(s.URL+"/drop"), "second"),
		executor.Result{Outcome: executor.Uncertain, Cause: "the connection broke before an answer came", Lingering: true})
	testenv.Equal(t, s.seen.Load(), 3)
}

func TestTimeOutIsUncertain(t *testing.T) {
	t.Parallel()
	e, call := newExecutor(t, nil), post(serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).URL)
	call.TimeoutMillis = 25
	var result executor.Result
	// On a busy machine the time can run out before there is a connection.
	testenv.Eventually(t, "a call leaves in time", func() bool {
		call.TimeoutMillis *= 2
		result = e.Run(t.Context(), call, "key")
		return result.Outcome != executor.NotSent
	})
	testenv.Equal(t, result, executor.Result{Outcome: executor.Uncertain, Cause: "no answer came in time", Lingering: true})
}

func TestAbandonedCallIsUncertain(t *testing.T) {
	t.Parallel()
	ctx, abandon := context.WithCancel(t.Context())
	defer abandon()
	s := serve(t, func(http.ResponseWriter, *http.Request) {
		abandon()
		<-t.Context().Done()
	})
	testenv.Equal(t, newExecutor(t, nil).Run(ctx, post(s.URL), "key"),
		executor.Result{Outcome: executor.Uncertain, Cause: "the worker stopped waiting for an answer", Lingering: true})
}

func TestTargetIsReadFreshAndMadeCanonical(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v7"`)
		fmt.Fprintf(w, `{"id": 9007199254740993, "cache": %q}`, r.Header.Get("Cache-Control"))
	})
	document, err := newExecutor(t, nil).Read(t.Context(), get(s.URL))
	testenv.Must(t, err)
	testenv.Equal(t, document, calls.Document{Body: []byte(`{"cache":"no-cache","id":9007199254740993}`), ETag: `"v7"`})
}

func TestUnusableTargetSaysWhy(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, nil)
	for _, c := range []struct {
		status       int
		body, reason string
		missing      bool
	}{
		{status: 404, missing: true},
		{status: 410, missing: true},
		{status: 403, body: "{}", reason: "403 Forbidden"},
		{status: 500, body: "{}", reason: "500 Internal Server Error"},
		{status: 302, body: "{}", reason: "redirects are not followed"},
		{status: 200, reason: "not usable JSON"},
		{status: 200, body: "<html>", reason: "not usable JSON"},
		{status: 200, body: `{"total":1,"total":2}`, reason: "not usable JSON"},
		{status: 200, body: "{}" + strings.Repeat(" ", egress.MaxAnswer), reason: "larger than 1 MiB"},
	} {
		s := serve(t, answer(c.status, c.body))
		_, err := e.Read(t.Context(), get(s.URL))
		testenv.Contains(t, fmt.Sprint(err), c.reason)
		testenv.Equal(t, errors.Is(err, calls.ErrTargetNotFound), c.missing)
		testenv.Equal(t, s.seen.Load(), 1)
	}
}
