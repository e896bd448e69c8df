package handlers

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func limited(t *testing.T, limits serve.Limits) *site {
	t.Parallel()
	return newSite(t, dbtest.SQLite(t), func(config *Config) { config.Limits = limits })
}

func (r response) overLimit(code api.ProblemCode, parts ...string) {
	r.t.Helper()
	r.refused(http.StatusTooManyRequests, code, parts...)
	testenv.NotEqual(r.t, r.header.Get("Retry-After"), "")
}

// untilRefused repeats a request until it gets a 429.
func untilRefused(t *testing.T, send func() response) (last response) {
	t.Helper()
	testenv.Eventually(t, "the request is refused", func() bool {
		last = send()
		return last.status == http.StatusTooManyRequests
	})
	return last
}

func (s *site) awaitTaken(what string, want int) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprint(want, " ", what, " are taken"), func() bool {
		waiters, bodyBytes, sockets := s.Taken()
		return map[string]int{"waiters": waiters, "bodyBytes": bodyBytes, "sockets": sockets}[what] == want
	})
}

// startPost sends the head of an MCP request and the start of its body, and leaves the connection open.
func startPost(t *testing.T, origin, key string, length int, start string) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(origin, "http://"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: twokey\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", serve.MCPPath, key, length, start)
	testenv.Must(t, err)
	return conn
}

const payFiveByREST = `{"tool": "pay", "arguments": {"amount": 5}}`

func TestAnAgentPastItsRateCanStillReadAndCancel(t *testing.T) {
	s := limited(t, serve.Limits{Rate: 2})
	bot, other := s.bearer(s.key), s.bearer(s.addAgent("other"))
	path := "/v1/actions/" + s.propose("pay", `{"amount": 1}`).ID
	untilRefused(t, func() response { return bot.post("/v1/actions", "{}") }).overLimit(api.ProblemTooManyRequests, "submissions", "(2)")
	untilRefused(t, func() response { return bot.rpc(1, "tools/call", `{"name": "hidden"}`) }).overLimit(api.ProblemTooManyRequests, "submissions")
	other.post("/v1/actions", payFiveByREST).is(http.StatusCreated)
	bot.get(path).is(http.StatusOK)
	bot.rpc(2, "tools/list", "{}").is(http.StatusOK)
	untilRefused(t, func() response { return bot.get(path) }).overLimit(api.ProblemTooManyRequests, "reads")
	bot.post(path+"/cancel", "").is(http.StatusOK)

	// The Go client waits as it is told to, and gets through.
	s.agent.RetryFor = testenv.Patience
	_, err := s.agent.List(t.Context(), client.ListOptions{})
	testenv.Must(t, err)
	s.toolGot()
}

func TestOpenActionsAreLimitedOnRESTAndMCP(t *testing.T) {
	s := limited(t, serve.Limits{})
	s.Actions.LimitOpenActions(1)
	s.propose("pay", `{"amount": 1}`)
	s.bearer(s.key).post("/v1/actions", payFiveByREST).overLimit(api.ProblemTooManyOpen, "open actions (1)")
	s.bearer(s.key).rpc(1, "tools/call", payFive).is(http.StatusOK, "open actions (1)", "again later", `"isError":true`)
	s.toolGot()
}

func TestWaitersAreLimited(t *testing.T) {
	s := limited(t, serve.Limits{Waiters: 2})
	bot, other := s.bearer(s.key), s.bearer(s.addAgent("other"))
	pending := s.propose("pay", `{"amount": 1}`)
	path, ended := "/v1/actions/"+pending.ID, make(chan error, 1)
	go func() {
		_, err := s.agent.Wait(t.Context(), pending.ID)
		ended <- err
	}()
	s.awaitTaken("waiters", 1)

	bot.get(path+"?wait=60").overLimit(api.ProblemTooManyWaiters, "1 for one caller")
	bot.get(path + "?wait=60&until=pending").is(http.StatusOK)
	bot.post("/v1/actions?wait=60", payFiveByREST).is(http.StatusCreated, `"done":false`)
	bot.rpc(1, "tools/call", payFive).is(http.StatusOK, api.WaitTool, "limit of waiting requests")
	other.post("/v1/actions?wait=60&until=pending", payFiveByREST).is(http.StatusCreated, `"status":"pending"`)

	bot.post(path+"/cancel", "").is(http.StatusOK)
	testenv.Must(t, <-ended)
	s.awaitTaken("waiters", 0)
}

func TestSocketsAreLimited(t *testing.T) {
	s := limited(t, serve.Limits{Sockets: 1})
	browser := s.addPerson("ana", models.RoleReviewer).browser.with("Origin", s.BaseURL)
	first, _ := browser.dial()
	_, status := browser.dial()
	testenv.Equal(t, status, http.StatusTooManyRequests)
	browser.get("/live").is(http.StatusTooManyRequests, "live pages (1)")
	browser.get("/").is(http.StatusOK)

	testenv.Must(t, first.Close())
	s.awaitTaken("sockets", 0)
	_, status = browser.dial()
	testenv.Equal(t, status, http.StatusSwitchingProtocols)
}

func TestLargeBodiesShareABudget(t *testing.T) {
	s := limited(t, serve.Limits{BodyMiB: 2, Stall: time.Hour, Work: time.Hour})
	otherKey, filler := s.addAgent("other"), strings.Repeat(" ", 2*serve.SmallBody)
	bot, other, large := s.bearer(s.key), s.bearer(otherKey), filler+payFiveByREST
	held := startPost(t, s.BaseURL, s.key, serve.MaxBody, filler)
	s.awaitTaken("bodyBytes", serve.MaxBody)
	bot.post("/v1/actions", large).overLimit(api.ProblemTooManyBodies, "1 MiB for one caller")
	bot.post(serve.MCPPath, large).overLimit(api.ProblemTooManyBodies)
	other.post("/v1/actions", large).is(http.StatusCreated)

	startPost(t, s.BaseURL, otherKey, serve.MaxBody, filler)
	s.awaitTaken("bodyBytes", 2*serve.MaxBody)
	s.stranger().submit("/signin", url.Values{"email": {filler}}).is(http.StatusTooManyRequests, "large bodies")
	s.stranger().submit("/signin", url.Values{"email": {strings.Repeat("x", serve.MaxBody)}}).is(http.StatusRequestEntityTooLarge, "1 MiB")
	bot.post("/v1/actions", payFiveByREST).is(http.StatusCreated)

	testenv.Must(t, held.Close())
	s.awaitTaken("bodyBytes", serve.MaxBody)
	bot.post("/v1/actions", large).is(http.StatusCreated)
}

// pipeListener lets an HTTP server run on synctest's clock, which stands still while a real socket is read.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	l <- far
	return near, nil
}

func TestAStalledClientIsLetGoButALongReplyIsNot(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := serve.New(serve.Config{Limits: serve.Limits{Work: time.Hour}})
		written := make(chan error, 1)
		routes := gin.New()
		routes.Use(s.LimitTime)
		routes.GET("/endless", func(c *gin.Context) {
			var err error
			for piece := make([]byte, serve.MaxBody); err == nil; {
				_, err = c.Writer.Write(piece)
			}
			written <- err
		})
		routes.POST("/slow", func(c *gin.Context) {
			_, _ = io.Copy(c.Writer, c.Request.Body)
			c.Writer.Flush()
			select {
			case <-time.After(3 * s.Limits.Stall):
				c.String(http.StatusOK, " end")
			case <-c.Request.Context().Done():
			}
		})
		listener, front := make(pipeListener), &http.Server{Handler: routes}
		go func() { _ = front.Serve(listener) }()
		defer func() { testenv.Must(t, front.Close()) }()
		transport := &http.Transport{DialContext: listener.dial}
		open := func(method, path, body string) io.ReadCloser {
			request, err := http.NewRequestWithContext(t.Context(), method, "http://pipe"+path, strings.NewReader(body))
			testenv.Must(t, err)
			reply, err := transport.RoundTrip(request)
			testenv.Must(t, err)
			return reply.Body
		}

		began := time.Now()
		unread := open(http.MethodGet, "/endless", "")
		defer unread.Close()
		testenv.ErrorIs(t, <-written, os.ErrDeadlineExceeded)
		testenv.Equal(t, time.Since(began), s.Limits.Stall)

		slow := open(http.MethodPost, "/slow", "start")
		defer slow.Close()
		whole, err := io.ReadAll(slow)
		testenv.Must(t, err)
		testenv.Equal(t, string(whole), "start end")
	})
}

func TestABodyThatNoHandlerWantsIsReadBeforeItsConnectionCloses(t *testing.T) {
	t.Parallel()
	routes := gin.New()
	routes.POST("/", serve.New(serve.Config{}).LimitBody, func(c *gin.Context) { c.Status(http.StatusOK) })
	for expect, unread := range map[string]int{"": 0, "100-continue": 2} {
		body := strings.NewReader("{}")
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body)
		request.Close = true
		request.Header.Set("Expect", expect)
		routes.ServeHTTP(httptest.NewRecorder(), request)
		testenv.Equal(t, body.Len(), unread)
	}
}

// patientWriter has no write deadline, so that a busy machine cannot lose a reply to a short one.
type patientWriter struct{ http.ResponseWriter }

func (w patientWriter) Unwrap() http.ResponseWriter    { return w.ResponseWriter }
func (patientWriter) SetWriteDeadline(time.Time) error { return nil }

func TestABodyThatNeverArrivesIsRefused(t *testing.T) {
	s := limited(t, serve.Limits{})
	config := s.config
	config.Limits.Stall = 50 * time.Millisecond
	impatient, err := New(config)
	testenv.Must(t, err)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		impatient.ServeHTTP(patientWriter{w}, r)
	}))
	defer front.Close()

	reply, err := http.ReadResponse(bufio.NewReader(startPost(t, front.URL, s.key, 100, "{")), nil)
	testenv.Must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testenv.Must(t, err)
	response{t, reply.StatusCode, reply.Header, string(text)}.refused(http.StatusRequestTimeout, api.ProblemBodyTooSlow, "50ms")
}

func TestALargeCallToNoToolIsRefusedOnRESTAndMCP(t *testing.T) {
	s := limited(t, serve.Limits{})
	arguments := `"arguments": {"text": "` + strings.Repeat("x", 1_000_000) + `"}`
	bot := s.bearer(s.key)
	for _, tool := range []string{"absent", "hidden"} {
		refusal := "This agent has no tool named"
		bot.post("/v1/actions", `{"tool": "`+tool+`", `+arguments+`}`).
			refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, refusal)
		bot.rpc(1, "tools/call", `{"name": "`+tool+`", `+arguments+`}`).is(http.StatusOK, refusal, `"isError":true`)
	}
	bot.get("/v1/actions").is(http.StatusOK, `"items":[]`)
	s.toolGot()
}

func TestARequestStuckBehindALockIsRefused(t *testing.T) {
	s := limited(t, serve.Limits{Work: 100 * time.Millisecond})
	testenv.Must(t, s.db.Write(t.Context(), func(*models.Tx) error {
		stuck := s.bearer(s.key).post("/v1/actions", payFiveByREST)
		stuck.refused(http.StatusServiceUnavailable, api.ProblemUnavailable)
		testenv.Equal(t, stuck.header.Get("Retry-After"), "2")
		return nil
	}))
}
