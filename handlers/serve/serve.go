// Package serve is what every protocol's handlers share: limits, errors, credentials and waiting for an action.
package serve

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"golang.org/x/time/rate"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/auth"
)

const (
	// MCPPath is the address of the MCP endpoint.
	MCPPath = "/mcp"
	// DefaultMCPWait is a little under the 60 seconds after which most clients give up.
	DefaultMCPWait = 50 * time.Second
)

// Config is what all handlers work with.
type Config struct {
	Services
	Directory *auth.Directory
	Log       *slog.Logger
	// BaseURL is the origin at which people reach the server.
	BaseURL string
	// MCPWait is how long an MCP call waits before it answers that its action is pending. Zero is the default.
	MCPWait time.Duration
	// MCPIssuer is nil unless the MCP endpoint takes OAuth access tokens.
	MCPIssuer *auth.TokenIssuer
	Limits    Limits
}

// Server is the part of an HTTP server that its protocols have in common.
type Server struct {
	Config
	// Stopping ends when long polls and sockets should let go.
	Stopping context.Context
	// Release ends Stopping, so that the HTTP server can shut down.
	Release context.CancelFunc

	// These are what callers have taken of the limits.
	waiters, bodyBytes, sockets *quota
	ratesMu                     sync.Mutex
	rates                       map[rateKey]*rate.Limiter
}

// New fills in the defaults.
func New(config Config) *Server {
	config.Limits, config.MCPWait = config.Limits.orDefaults(), cmp.Or(config.MCPWait, DefaultMCPWait)
	s, limits := &Server{Config: config, rates: map[rateKey]*rate.Limiter{}}, config.Limits
	s.waiters = newQuota(limits.Waiters, limits.Waiters/2)
	s.bodyBytes = newQuota(limits.BodyMiB<<20, limits.BodyMiB<<20/2)
	s.sockets = newQuota(limits.Sockets, limits.Sockets)
	s.Stopping, s.Release = context.WithCancel(context.Background())
	return s
}

// Secure reports whether people reach the server over HTTPS.
func (s *Server) Secure() bool { return strings.HasPrefix(s.BaseURL, "https://") }

// Services is what can be done with the actions of one deployment.
type Services struct {
	Store    *store.Store
	Actions  *approvals.Service
	Inbox    *inbox.Service
	Runs     *runs.Service
	Admin    *admin.Service
	Verifier *verify.Service
	Checks   *health.Service
	Requests *requests.Service
}

// NewServices returns the services over one store.
func NewServices(stored *store.Store, directory *auth.Directory) Services {
	actions := approvals.New(stored)
	admins := admin.New(stored, actions, directory)
	return Services{
		Store: stored, Actions: actions, Inbox: inbox.New(stored), Runs: runs.New(stored, actions), Admin: admins,
		Verifier: verify.New(stored), Checks: health.New(stored), Requests: requests.New(stored, admins, directory),
	}
}

// Handler serves a request from a known caller. An error that it returns becomes the response.
type Handler func(c *gin.Context, caller auth.Caller) error

// Authenticated admits the holder of a bearer credential. The handler checks their rate.
func (s *Server) Authenticated(handle Handler) gin.HandlerFunc {
	return s.AuthenticatedBy(func(c *gin.Context, credential string) (auth.Caller, error) {
		if credential == "" {
			return auth.Caller{}, api.Problemf(api.ProblemUnauthenticated, "Send Authorization: Bearer with an agent's key or a person's token.")
		}
		return s.Directory.Bearer(c.Request.Context(), credential)
	}, handle)
}

// AuthenticatedBy is Authenticated with another way to find the holder. The credential is empty if none was sent.
func (s *Server) AuthenticatedBy(holderOf func(c *gin.Context, credential string) (auth.Caller, error), handle Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		scheme, credential, _ := strings.Cut(c.GetHeader("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			credential = ""
		}
		caller, err := holderOf(c, strings.TrimSpace(credential))
		if err == nil {
			if body, ok := c.Request.Body.(*meteredBody); ok {
				body.sender = caller.Actor()
			}
			err = handle(c, caller)
		}
		if err != nil {
			s.Fail(c, err)
		}
	}
}
