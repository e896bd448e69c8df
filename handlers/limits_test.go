package handlers

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func limited(t *testing.T, limits Limits) *site {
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

func (q *quota) awaitTaken(t *testing.T, want int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " is taken"), func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.taken == want
	})
}

// startPost sends a request's head and the start of its body, and leaves the connection open.
func (s *site) startPost(key, path string, length int, start string) net.Conn {
	conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", strings.TrimPrefix(s.BaseURL, "http://"))
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: twokey\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", path, key, length, start)
	testenv.Must(s.t, err)
	return conn
}

const payFiveByREST = `{"tool": "pay", "arguments": {"amount": 5}}`

func TestAnAgentPastItsRateCanStillReadAndCancel(t *testing.T) {
	s := limited(t, Limits{Rate: 2})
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
	s := limited(t, Limits{})
	s.Actions.LimitOpenActions(1)
	s.propose("pay", `{"amount": 1}`)
	s.bearer(s.key).post("/v1/actions", payFiveByREST).overLimit(api.ProblemTooManyOpen, "open actions (1)")
	s.bearer(s.key).rpc(1, "tools/call", payFive).is(http.StatusOK, "open actions (1)", "again later", `"isError":true`)
	s.toolGot()
}

func TestWaitersAreLimited(t *testing.T) {
	s := limited(t, Limits{Waiters: 2})
	bot, other := s.bearer(s.key), s.bearer(s.addAgent("other"))
	pending := s.propose("pay", `{"amount": 1}`)
	path, ended := "/v1/actions/"+pending.ID, make(chan error, 1)
	go func() {
		_, err := s.agent.Wait(t.Context(), pending.ID)
		ended <- err
	}()
	s.usage.waiters.awaitTaken(t, 1)

	bot.get(path+"?wait=60").overLimit(api.ProblemTooManyWaiters, "1 for one caller")
	bot.get(path + "?wait=60&until=pending").is(http.StatusOK)
	bot.post("/v1/actions?wait=60", payFiveByREST).is(http.StatusCreated, `"done":false`)
	bot.rpc(1, "tools/call", payFive).is(http.StatusOK, api.WaitTool, "limit of waiting requests")
	other.post("/v1/actions?wait=60&until=pending", payFiveByREST).is(http.StatusCreated, `"status":"pending"`)

	bot.post(path+"/cancel", "").is(http.StatusOK)
	testenv.Must(t, <-ended)
	s.usage.waiters.awaitTaken(t, 0)
}

func TestSocketsAreLimited(t *testing.T) {
	s := limited(t, Limits{Sockets: 1})
	browser := s.addPerson("ana", models.RoleReviewer).browser.with("Origin", s.BaseURL)
	first, _ := browser.dial()
	_, status := browser.dial()
	testenv.Equal(t, status, http.StatusTooManyRequests)
	browser.get("/live").is(http.StatusTooManyRequests, "live pages (1)")
	browser.get("/").is(http.StatusOK)

	testenv.Must(t, first.Close())
	s.usage.sockets.awaitTaken(t, 0)
	_, status = browser.dial()
	testenv.Equal(t, status, http.StatusSwitchingProtocols)
}

func TestLargeBodiesShareABudget(t *testing.T) {
	s := limited(t, Limits{BodyMiB: 2, Stall: time.Hour, Work: time.Hour})
	otherKey, filler := s.addAgent("other"), strings.Repeat(" ", 2*smallBody)
	bot, other, large := s.bearer(s.key), s.bearer(otherKey), filler+payFiveByREST
	held := s.startPost(s.key, mcpPath, maxBody, filler)
	s.usage.bodyBytes.awaitTaken(t, maxBody)
	bot.post("/v1/actions", large).overLimit(api.ProblemTooManyBodies, "1 MiB for one caller")
	bot.post(mcpPath, large).overLimit(api.ProblemTooManyBodies)
	other.post("/v1/actions", large).is(http.StatusCreated)

	s.startPost(otherKey, mcpPath, maxBody, filler)
	s.usage.bodyBytes.awaitTaken(t, 2*maxBody)
	s.stranger().submit("/signin", url.Values{"email": {filler}}).is(http.StatusTooManyRequests, "large bodies")
	s.stranger().submit("/signin", url.Values{"email": {strings.Repeat("x", maxBody)}}).is(http.StatusRequestEntityTooLarge, "1 MiB")
	bot.post("/v1/actions", payFiveByREST).is(http.StatusCreated)

	testenv.Must(t, held.Close())
	s.usage.bodyBytes.awaitTaken(t, maxBody)
	bot.post("/v1/actions", large).is(http.StatusCreated)
}

func TestAStalledClientIsLetGoButALongReplyIsNot(t *testing.T) {
	const stall = 500 * time.Millisecond
	s := limited(t, Limits{Stall: stall})
	written := make(chan error, 1)
	routes := gin.New()
	routes.Use(s.limitTime)
	routes.GET("/endless", func(c *gin.Context) {
		var err error
		for piece := make([]byte, maxBody); err == nil; {
			_, err = c.Writer.Write(piece)
		}
		written <- err
	})
	routes.POST("/slow", func(c *gin.Context) {
		_, _ = io.Copy(c.Writer, c.Request.Body)
		c.Writer.Flush()
		select {
		case <-time.After(3 * stall):
			c.String(http.StatusOK, " end")
		case <-c.Request.Context().Done():
		}
	})
	front := httptest.NewServer(routes)
	defer front.Close()
	open := func(method, path, body string) io.ReadCloser {
		request, err := http.NewRequestWithContext(t.Context(), method, front.URL+path, strings.NewReader(body))
		testenv.Must(t, err)
		reply, err := front.Client().Do(request)
		testenv.Must(t, err)
		return reply.Body
	}
	unread, slow := open(http.MethodGet, "/endless", ""), open(http.MethodPost, "/slow", "start")
	defer unread.Close()
	defer slow.Close()
	whole, err := io.ReadAll(slow)
	testenv.Must(t, err)
	testenv.Equal(t, string(whole), "start end")
	testenv.ErrorIs(t, <-written, os.ErrDeadlineExceeded)

	reply, err := http.ReadResponse(bufio.NewReader(s.startPost(s.key, mcpPath, 100, "{")), nil)
	testenv.Must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testenv.Must(t, err)
	response{t, reply.StatusCode, reply.Header, string(text)}.refused(http.StatusRequestTimeout, api.ProblemBodyTooSlow, "500ms")
}

func TestARequestStuckBehindALockIsRefused(t *testing.T) {
	s := limited(t, Limits{Work: 100 * time.Millisecond})
	testenv.Must(t, s.db.Write(t.Context(), func(*models.Tx) error {
		stuck := s.bearer(s.key).post("/v1/actions", payFiveByREST)
		stuck.refused(http.StatusServiceUnavailable, api.ProblemUnavailable)
		testenv.Equal(t, stuck.header.Get("Retry-After"), "2")
		return nil
	}))
}
