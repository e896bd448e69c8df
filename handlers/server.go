// Package handlers is HTTP in: the REST API, the MCP server, the console and its WebSocket.
// It holds no business rule; it parses, calls one operation, and renders the result.
package handlers

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/web"
)

// Config is what the handlers work with.
type Config struct {
	Actions   *approvals.Service
	Reports   *reports.Service
	Directory *auth.Directory
	Forms     *forms.Store
	Health    Health
	Log       *slog.Logger
	// NoWorker, if set, reports whether every page should say that no worker is running.
	NoWorker func(context.Context) (bool, error)
	// BaseURL is the origin at which people reach the server.
	BaseURL string
	// TrustedProxies lists the addresses and ranges whose X-Forwarded-For is believed.
	TrustedProxies []string
	// MCPWait is how long an MCP call waits before it answers that its action is pending. Zero is the default.
	MCPWait time.Duration
	Limits  Limits
	// Demo is nil except under --demo.
	Demo Demo
}

// Demo adds the demo's conveniences to the console.
type Demo interface {
	// Banner describes what every page offers.
	Banner() *web.Demo
	// Mount adds the demo's own pages. It is called before any other route is added.
	Mount(router gin.IRouter, console *Server)
}

// Server is the HTTP handler of a Twokey server.
type Server struct {
	Config
	engine      *gin.Engine
	crossOrigin *http.CrossOriginProtection

	// stopping ends when long polls and sockets should let go.
	stopping context.Context
	stop     context.CancelFunc
	sockets  sync.WaitGroup
	mcpCalls openCalls
	usage    *usage
	hub      hub
	// cardTurns lets the sockets read one card at a time, so that a thousand cannot crowd out a vote.
	cardTurns chan struct{}
}

var quietGin = sync.OnceFunc(func() { gin.SetMode(gin.ReleaseMode) })

// New returns the handler.
func New(config Config) (*Server, error) {
	quietGin()
	config.Limits = config.Limits.orDefaults()
	s := &Server{Config: config, usage: newUsage(config.Limits), engine: gin.New(), crossOrigin: http.NewCrossOriginProtection()}
	s.cardTurns = make(chan struct{}, 1)
	s.stopping, s.stop = context.WithCancel(context.Background())
	// A reverse proxy may rewrite Host, so the base URL counts as this origin too.
	if err := s.crossOrigin.AddTrustedOrigin(config.BaseURL); err != nil {
		return nil, fmt.Errorf("the base URL: %w", err)
	}
	// Left alone, gin would believe every client's X-Forwarded-For.
	if err := s.engine.SetTrustedProxies(config.TrustedProxies); err != nil {
		return nil, fmt.Errorf("the trusted proxies: %w", err)
	}
	s.engine.RemoteIPHeaders = []string{"X-Forwarded-For"}
	s.engine.HandleMethodNotAllowed = true
	s.engine.Use(s.recoverPanic, s.limitTime, s.limitBody, s.protect, s.once)
	if s.Demo != nil {
		s.Demo.Mount(s.engine, s)
	}
	s.route(s.engine)
	return s, nil
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.engine.ServeHTTP(w, r) }

// Release makes long polls answer and sockets close, so that the HTTP server can shut down.
func (s *Server) Release() { s.stop() }

// WaitForSockets returns when the last socket has closed. http.Server's Shutdown does not wait for them.
func (s *Server) WaitForSockets() { s.sockets.Wait() }

func (s *Server) lacksWorker(ctx context.Context) (bool, error) {
	if s.NoWorker == nil {
		return false, nil
	}
	return s.NoWorker(ctx)
}

func (s *Server) secure() bool { return strings.HasPrefix(s.BaseURL, "https://") }
