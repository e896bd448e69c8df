package serve

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"golang.org/x/time/rate"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
)

// Limits bounds what callers can ask of one server. A field left at zero has its default.
type Limits struct {
	// Rate is how many requests of each kind one caller may make in a second.
	Rate int
	// Waiters counts long polls and MCP calls that wait, and BodyMiB the large bodies in memory. One caller may have half of each.
	Waiters, BodyMiB int
	Sockets          int
	// Stall is how long a client may take to send its body, or leave a reply unread.
	Stall time.Duration
	// Work is how long the server may take over a request, apart from a wait that it asks for.
	Work time.Duration
}

// DefaultLimits returns limits that lie well above real use.
func DefaultLimits() Limits { return Limits{}.orDefaults() }

func (l Limits) orDefaults() Limits {
	return Limits{
		Rate: cmp.Or(l.Rate, 2000), Waiters: cmp.Or(l.Waiters, 10_000), BodyMiB: cmp.Or(l.BodyMiB, 16), Sockets: cmp.Or(l.Sockets, 5000),
		Stall: cmp.Or(l.Stall, 20*time.Second), Work: cmp.Or(l.Work, 30*time.Second),
	}
}

// retrySoon is the Retry-After of a limit that other requests free as they end.
const retrySoon = time.Second

// Taken returns how many waiters, bytes of large bodies and sockets count against the limits now.
func (s *Server) Taken() (waiters, bodyBytes, sockets int) {
	return s.waiters.used(), s.bodyBytes.used(), s.sockets.used()
}

// RequestKind has a rate of its own, so that an agent that floods with one kind can still read, and take back what it sent.
type RequestKind string

// The kinds of request.
const (
	Reads   RequestKind = "reads"
	Stops   RequestKind = "cancellations"
	Changes RequestKind = "submissions and other changes"
)

type rateKey struct {
	actor string
	kind  RequestKind
}

// CheckRate refuses a caller who is over their rate for a kind of request.
func (s *Server) CheckRate(caller auth.Caller, kind RequestKind) error {
	key, perSecond := rateKey{caller.Actor(), kind}, s.Limits.Rate
	s.ratesMu.Lock()
	defer s.ratesMu.Unlock()
	if s.rates[key] == nil {
		s.rates[key] = rate.NewLimiter(rate.Limit(perSecond), perSecond)
	}
	if s.rates[key].Allow() {
		return nil
	}
	return api.Problemf(api.ProblemTooManyRequests, "You have reached the limit of %s in a second (%d).", kind, perSecond).After(retrySoon)
}

// HoldWaiter counts a request that is about to wait, until release is called.
func (s *Server) HoldWaiter(caller auth.Caller) (release func(), err error) {
	if release, ok := s.waiters.take(caller.Actor(), 1); ok {
		return release, nil
	}
	return nil, api.Problemf(api.ProblemTooManyWaiters,
		"The limit of waiting requests has been reached (%d for one caller, %d for the server).", s.waiters.each, s.waiters.total).After(retrySoon)
}

// LimitSockets counts a socket for as long as the handler after it runs.
func (s *Server) LimitSockets(c *gin.Context) {
	release, ok := s.sockets.take("", 1)
	if !ok {
		s.Fail(c, api.Problemf(api.ProblemTooManySockets, "The server has reached its limit of live pages (%d).", s.Limits.Sockets).After(retrySoon))
		return
	}
	defer release()
	c.Next()
}

// quota is an amount that holders share. It refuses, and never makes anyone wait.
type quota struct {
	total, each int

	mu    sync.Mutex
	taken int
	held  map[string]int
}

func newQuota(total, each int) *quota {
	return &quota{total: total, each: each, held: map[string]int{}}
}

func (q *quota) take(holder string, amount int) (release func(), ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken+amount > q.total || q.held[holder]+amount > q.each {
		return nil, false
	}
	q.taken += amount
	q.held[holder] += amount
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.taken -= amount
		if q.held[holder] -= amount; q.held[holder] == 0 {
			delete(q.held, holder)
		}
	}, true
}

func (q *quota) used() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken
}

const (
	// MaxBody is the size of the largest body.
	MaxBody = 1 << 20
	// SmallBody is how much of a body is read without counting, so that ordinary requests pass however many large ones there are.
	SmallBody = 16 << 10
)

var errTooLarge = api.Problemf(api.ProblemTooLarge, "The body is larger than %d MiB.", MaxBody>>20)

// meteredBody holds a request's body to the limits on size, memory and time. Its refusals are problems.
type meteredBody struct {
	io.ReadCloser
	server *Server
	// sender is empty for the console, whose forms are read before anyone is known.
	sender string
	// declared is negative for a body of unknown length.
	declared int64
	read     int
	// release is set once the body counts as large.
	release func()
}

// LimitBody counts a large body until its request ends, since what is made from it lives as long.
func (s *Server) LimitBody(c *gin.Context) {
	body := &meteredBody{ReadCloser: c.Request.Body, server: s, declared: c.Request.ContentLength}
	c.Request.Body = body
	defer func() {
		if body.release != nil {
			body.release()
		}
	}()
	c.Next()
	// Closing a connection with unread bytes resets it, and the client can lose the reply. One that expects a go-ahead has sent none.
	if c.Request.Close && c.GetHeader("Expect") == "" {
		body.discard()
	}
}

func (b *meteredBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	switch b.read += n; {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, api.Problemf(api.ProblemBodyTooSlow, "The body did not arrive within %s.", b.server.Limits.Stall)
	case b.read > MaxBody, b.declared > MaxBody:
		b.discard()
		return 0, errTooLarge
	case b.read > SmallBody && b.release == nil:
		if refusal := b.reserve(); refusal != nil {
			return 0, refusal
		}
	}
	return n, err
}

func (b *meteredBody) reserve() error {
	size, memory := int(b.declared), b.server.bodyBytes
	if size < 0 {
		size = MaxBody
	}
	var ok bool
	if b.release, ok = memory.take(b.sender, size); ok {
		return nil
	}
	return api.Problemf(api.ProblemTooManyBodies, "The limit of large bodies at once has been reached (%d MiB for one caller, %d MiB for the server).",
		memory.each>>20, memory.total>>20).After(retrySoon)
}

// discard reads on to the size limit and keeps nothing. Many clients hear no refusal until they have sent their body.
func (b *meteredBody) discard() {
	n, _ := io.CopyN(io.Discard, b.ReadCloser, int64(MaxBody+1-b.read))
	b.read += int(n)
}

// writePiece is how much of a reply a client must take in each Limits.Stall.
const writePiece = 64 << 10

// LimitTime keeps a stalled client, or a query stuck behind a lock, from holding a request for ever.
// An error in setting a deadline means that the connection has gone, which reading or writing will say.
func (s *Server) LimitTime(c *gin.Context) {
	connection := http.NewResponseController(c.Writer)
	if c.Request.ContentLength != 0 {
		// net/http lifts this at the body's end, so it does not cut a long poll short.
		_ = connection.SetReadDeadline(time.Now().Add(s.Limits.Stall))
	}
	writer := &impatientWriter{ResponseWriter: c.Writer, connection: connection, stall: s.Limits.Stall}
	c.Writer = writer
	defer writer.arm() // For what net/http still has to flush.

	// The console's pages include exports and sockets, which take as long as they take.
	if IsAPI(c) || c.Request.Method != http.MethodGet {
		ctx, cancel := context.WithTimeout(c.Request.Context(), s.Limits.Work+s.LongestWait(c))
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
	}
	c.Next()
}

// LongestWait is how long the request may ask to wait for an action.
func (s *Server) LongestWait(c *gin.Context) time.Duration {
	if c.FullPath() == MCPPath {
		return s.MCPWait
	}
	w, _ := WaitOf(c) // The handler refuses a bad one.
	return w.Length
}

// impatientWriter has a deadline only while it writes, so a reply may pause or go on for as long as it needs.
type impatientWriter struct {
	gin.ResponseWriter
	connection *http.ResponseController
	stall      time.Duration
}

func (w *impatientWriter) arm()    { _ = w.connection.SetWriteDeadline(time.Now().Add(w.stall)) }
func (w *impatientWriter) disarm() { _ = w.connection.SetWriteDeadline(time.Time{}) }

func (w *impatientWriter) Write(data []byte) (written int, err error) {
	defer w.disarm()
	for piece := range slices.Chunk(data, writePiece) {
		w.arm()
		n, err := w.ResponseWriter.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *impatientWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *impatientWriter) Flush() {
	w.arm()
	defer w.disarm()
	w.ResponseWriter.Flush()
}
