package serve

import (
	"cmp"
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
