package executor_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAnUpstreamGetsEachCallOnceAndExactly(t *testing.T) {
	eachTransport(t, func(t *testing.T, b *bench) {
		var sent []string
		for _, c := range []struct {
			arguments string
			outcome   executor.Outcome
			output    string
		}{
			{`{"id":9007199254740993,"note":"<é&>"}`, executor.Succeeded, "done"},
			{`{"do":"leak"}`, executor.Succeeded, "I hold ${TOKEN}"},
			{`{"do":"structure"}`, executor.Succeeded, `{"id":9007199254740993}`},
			{`{"do":"picture"}`, executor.Succeeded, `{"type":"image","mimeType":"image/png","data":"cG5n"}` + "\ndone"},
			{`{"do":"capabilities"}`, executor.Succeeded, "<nil> <nil> <nil>"},
			{`{"do":"fail"}`, executor.Failed, "out of stock"},
			{`{"code":-32602,"do":"error"}`, executor.Failed, "no, ${TOKEN}"},
			{`{"code":-32603,"do":"error"}`, executor.Uncertain, "no, ${TOKEN}"},
			{`{"code":-32600,"do":"error"}`, executor.Refused, "no, ${TOKEN}"},
			{`{"code":-32042,"do":"error"}`, executor.NotSent, "no, ${TOKEN}"},
			{`{"code":-32000,"do":"error"}`, executor.Uncertain, "no, ${TOKEN}"},
		} {
			result := b.callWithin(testenv.Patience, c.arguments)
			sent = append(sent, c.arguments)
			testenv.Equal(t, fmt.Sprint(c.arguments, result.Outcome, textOf(result)), fmt.Sprint(c.arguments, c.outcome, c.output))
			testenv.Equal(t, b.calls(), sent)
		}
		flood := b.do("flood")
		testenv.Equal(t, fmt.Sprint(flood.Outcome, flood.Truncated, len(flood.Output)), fmt.Sprint(executor.Succeeded, true, egress.MaxAnswer))
		testenv.Equal(t, b.state().Catalogue[0].Description, "Uses ${TOKEN}")
	})
}

func TestACallThatAsksForInputIsNotSentAgain(t *testing.T) {
	t.Parallel()
	b := overNewestStdio(t)
	result := b.do("ask")
	testenv.Equal(t, result.Outcome, executor.Failed)
	testenv.Contains(t, result.Cause, "more input")
	testenv.Equal(t, len(b.calls()), 1)
}

func TestAnUpstreamThatGivesNoAnswerLeavesTheCallUncertainAndComesBack(t *testing.T) {
	eachTransport(t, func(t *testing.T, b *bench) {
		crashed := b.do("crash")
		testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
		hung := b.hangUntilTimeOut()
		for cause, result := range map[string]executor.Result{"broke": crashed, "in time": hung} {
			testenv.Equal(t, fmt.Sprint(result.Outcome, result.Lingering), fmt.Sprint(executor.Uncertain, true))
			testenv.Contains(t, result.Cause, cause)
		}
		testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
		testenv.Equal(t, b.calls(), []string{`{"do":"crash"}`, `{"do":"nothing"}`, `{"do":"hang"}`, `{"do":"nothing"}`})
	})
}

// timeLimit is a context whose time runs out when the test says so.
type timeLimit struct {
	context.Context
	passed chan struct{}
}

func (l timeLimit) Done() <-chan struct{} { return l.passed }

func (l timeLimit) Err() error {
	select {
	case <-l.passed:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

// hangUntilTimeOut makes a call that the tool does not answer, and whose time runs out once the tool has it.
func (b *bench) hangUntilTimeOut() executor.Result {
	const hang = `{"do":"hang"}`
	limit, result := timeLimit{context.Background(), make(chan struct{})}, make(chan executor.Result, 1)
	go func() { result <- b.call(limit, 2*testenv.Patience, hang) }()
	defer func() { testenv.Must(b.t, os.WriteFile(b.ledger+".released", nil, 0o600)) }()
	testenv.Eventually(b.t, "the tool has the call", func() bool { return slices.Contains(b.calls(), hang) })
	close(limit.passed)
	return <-result
}

func TestTheSchemaIsCheckedAgainstTheLiveListBeforeEachCall(t *testing.T) {
	eachTransport(t, func(t *testing.T, b *bench) {
		testenv.Must(t, os.WriteFile(b.ledger+".changed", nil, 0o600))
		testenv.Equal(t, b.do("nothing").Outcome, executor.TargetChanged)
		testenv.Equal(t, len(b.calls()), 0)
		testenv.Contains(t, string(b.state().Catalogue[0].Schema), "new")
	})
}

func TestANoticeOfNewToolsRefreshesTheCatalogue(t *testing.T) {
	eachTransport(t, func(t *testing.T, b *bench) {
		b.do("grow")
		testenv.Eventually(t, "the new tool is listed", func() bool { return len(b.state().Catalogue) == 2 })
	})
}

func TestWhatStandsBeforeAnHTTPUpstreamNeverMakesACallGoTwice(t *testing.T) {
	t.Parallel()
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", code) }
	}
	answer := func(kind, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			_, _ = io.WriteString(w, body)
		}
	}
	for name, c := range map[string]struct {
		intercept http.HandlerFunc
		outcome   executor.Outcome
	}{
		"307":          {status(307), executor.Refused},
		"401":          {status(401), executor.Refused},
		"404":          {status(404), executor.Refused},
		"412":          {status(412), executor.Refused},
		"429":          {status(429), executor.Deferred},
		"502":          {status(502), executor.Uncertain},
		"dropped":      {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, executor.Uncertain},
		"a page":       {answer("text/html", "<p>"), executor.Uncertain},
		"broken JSON":  {answer("application/json", `{"jsonrpc":"2.0",`), executor.Uncertain},
		"a cut stream": {answer("text/event-stream", "id: 1\nretry: 1\ndata:\n\n"), executor.Uncertain},
		"no response":  {answer("text/event-stream", ": hello\n\n"), executor.Uncertain},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := overHTTP(t, mcp.StreamableHTTPOptions{})
			var arrived atomic.Int64
			b.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				arrived.Add(1)
				c.intercept(w, r)
			})))
			testenv.Equal(t, b.do("nothing").Outcome, c.outcome)
			b.intercept.Store(nil)
			testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
			testenv.Equal(t, []int{int(arrived.Load()), len(b.calls())}, []int{1, 1})
		})
	}
}

// reply answers a call with one member of a JSON-RPC response.
func reply(status int, member string) *http.HandlerFunc {
	return new(withHeader("Content-Type", "application/json", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID jsontext.Value `json:"id"`
		}
		_ = json.UnmarshalRead(r.Body, &request) // The client would not take an answer without it.
		answer(status, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, request.ID, member))(w, r)
	}))
}

func TestOnlyAToolsResultIsASuccess(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	for outcome, results := range map[executor.Outcome][]string{
		executor.Uncertain: {
			`{}`, `{"_meta":{}}`, `{"resultType":"complete"}`, `{"task":{"taskId":"t1","status":"working"}}`, `{"task":{},"content":[]}`,
			`{"resultType":"task"}`, `{"resultType":"task","content":[{"type":"text","text":"started"}]}`, `{"resultType":7,"content":[]}`,
		},
		executor.Succeeded: {
			`{"content":[]}`, `{"content":null}`, `{"isError":false}`, `{"structuredContent":{}}`, `{"resultType":"complete","content":[]}`,
		},
	} {
		for _, result := range results {
			b.intercept.Store(reply(http.StatusOK, `"result":`+result))
			testenv.Equal(t, fmt.Sprint(result, b.do("nothing").Outcome), fmt.Sprint(result, outcome))
		}
	}
}

// The SDK would list the tools and send the call again, to a tool that no one has reviewed.
func TestACallIsNotSentAgainToAToolThatChangedUnderIt(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	b.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := os.WriteFile(b.ledger+".changed", nil, 0o600); err != nil {
			t.Error(err)
		}
		b.intercept.Store(nil)
		(*reply(http.StatusBadRequest, fmt.Sprintf(`"error":{"code":%d,"message":"header mismatch"}`, mcp.CodeHeaderMismatch)))(w, r)
	})))
	result := b.do("nothing")
	testenv.Equal(t, len(b.calls()), 0)
	testenv.Equal(t, result.Outcome, executor.Refused)
}

func TestAnUpstreamsRateLimitIsPassedOn(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	const failure = `"error":{"code":-32000,"message":"slow down"}`
	for status, outcome := range map[int]executor.Outcome{429: executor.Deferred, 503: executor.Uncertain} {
		for _, handler := range []http.HandlerFunc{answer(status, ""), *reply(status, failure)} {
			b.intercept.Store(new(withHeader("Retry-After", "30", handler)))
			result := b.do("nothing")
			testenv.Equal(t, result.Outcome, outcome)
			testenv.Equal(t, result.RetryAfter, 30*time.Second)
		}
	}
	b.intercept.Store(nil)

	// A limit on all requests meets the listing that comes before the call.
	b.gate.Store(new(withHeader("Retry-After", "3600", answer(http.StatusTooManyRequests, ""))))
	result := b.do("nothing")
	testenv.Equal(t, result.Outcome, executor.NotSent)
	testenv.Contains(t, result.Cause, "429 Too Many Requests")
	testenv.Less(t, time.Hour-testenv.Patience, result.RetryAfter)
	testenv.Equal(t, b.state().Fault, "")

	b.gate.Store(nil)
	testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
	testenv.Equal(t, len(b.calls()), 1)
}

func TestAForgottenSessionCostsNoCall(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{})
	b.restart()
	testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
	testenv.Equal(t, len(b.calls()), 1)
}

func TestAChildGetsOnlyItsEnvironmentAndABoundedLog(t *testing.T) {
	t.Parallel()
	b := overStdio(t)
	testenv.Equal(t, string(b.do("environment").Output), "LEDGER="+b.ledger+" TOKEN=${TOKEN}")
	b.do("flood")
	b.do("crash")
	testenv.Eventually(t, "the crash is logged", func() bool { return strings.Contains(b.logged(), "exit status 3") })
	testenv.Contains(t, b.logged(), "starting with ${TOKEN}", "too much")
	testenv.Equal(t, strings.Count(b.logged(), "noise"), 98)
}

func TestAChildWithSensitiveArgumentsIsNotLogged(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.keep(fmt.Sprintf("{command: [%q, as-upstream], env: {LEDGER: %q}}", os.Args[0], b.ledger), "up_act: {upstream: up, effects: [mutate], sensitive: [card]}").listed()
	b.do("crash")
	testenv.Eventually(t, "the crash is logged", func() bool { return strings.Contains(b.logged(), "exit status 3") })
	testenv.Lacks(t, b.logged(), "starting with")
}

func TestAChildsOwnChildrenEndWithIt(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*bench){
		"the worker stops":     (*bench).Close,
		"it leaves the policy": func(b *bench) { b.Upstreams().Keep(nil) },
		"it crashes":           func(b *bench) { b.do("crash") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := overStdio(t)
			var pids [2]int
			_, err := fmt.Sscan(string(b.do("spawn").Output), &pids[0], &pids[1])
			testenv.Must(t, err)
			testenv.True(t, alive(pids[0]) && alive(pids[1]))
			end(b)
			testenv.Eventually(t, "both have ended", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
		})
	}
}

func alive(pid int) bool {
	state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(state), ") Z ")
}

func TestAnUpstreamThatIsDownSaysWhyAndGetsNoCall(t *testing.T) {
	t.Parallel()
	closed := httptest.NewServer(nil)
	closed.Close()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(silent.Close)
	for entry, fault := range map[string]string{
		`{command: [/no/such/program]}`:                       "no such file",
		`{command: [sh, -c, "exit 7"]}`:                       "exit status 7",
		`{command: [sh, -c, "echo Welcome; read a"]}`:         "EOF",
		`{command: [sh], env: {A: "${ABSENT}"}}`:              "lacks ABSENT",
		`{url: "` + closed.URL + `/${TOKEN}"}`:                "the connection was refused",
		`{url: "` + silent.URL + `"}`:                         "",
		`{command: [sh, -c, "trap '' TERM; /bin/sleep 120"]}`: "",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			b := newBench(t).keep(entry)
			testenv.Eventually(t, "the fault is known", func() bool { return fault == "" || b.state().Fault != "" })
			testenv.Contains(t, b.state().Fault, fault)
			result := b.callWithin(shortTimeout, "{}")
			testenv.Equal(t, result.Outcome, executor.NotSent)
			// Only Twokey's own words about the connection are fit for an agent.
			cause := "the call was not sent, since the upstream up is not answering"
			if strings.Contains(fault, "connection") {
				cause += ": " + fault
			}
			testenv.Equal(t, result.Cause, cause)
		})
	}
}
