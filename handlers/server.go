// Package handlers is HTTP in. It routes each protocol to its package: rest, mcp, console and live.
// None holds a business rule; each parses, calls one operation, and renders the result.
package handlers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers/console"
	"github.com/twokey/twokey/handlers/live"
	"github.com/twokey/twokey/handlers/mcp"
	"github.com/twokey/twokey/handlers/rest"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/static"
)

// Config is what the handlers work with.
type Config struct {
	serve.Config
	Reports *reports.Service
	Forms   *forms.Store
	Health  Health
	// NoWorker reports whether every page should say that no worker is running.
	NoWorker func(context.Context) (bool, error)
	// TrustedProxies lists the addresses and ranges whose X-Forwarded-For is believed.
	TrustedProxies []string
	// Demo is nil except under --demo.
	Demo console.Demo
}

// Server is the HTTP handler of a Twokey server.
type Server struct {
	*serve.Server
	engine      *gin.Engine
	crossOrigin *http.CrossOriginProtection
	live        *live.Server
}

var quietGin = sync.OnceFunc(func() { gin.SetMode(gin.ReleaseMode) })

// New returns the handler.
func New(config Config) (*Server, error) {
	quietGin()
	r := gin.New()
	s := &Server{Server: serve.New(config.Config), engine: r, crossOrigin: http.NewCrossOriginProtection()}
	// A reverse proxy may rewrite Host, so the base URL counts as this origin too.
	if err := s.crossOrigin.AddTrustedOrigin(config.BaseURL); err != nil {
		return nil, fmt.Errorf("the base URL: %w", err)
	}
	// Left alone, gin would believe every client's X-Forwarded-For.
	if err := r.SetTrustedProxies(config.TrustedProxies); err != nil {
		return nil, fmt.Errorf("the trusted proxies: %w", err)
	}
	r.RemoteIPHeaders = []string{"X-Forwarded-For"}
	r.HandleMethodNotAllowed = true

	pages := &console.Server{Server: s.Server, Reports: config.Reports, Forms: config.Forms, NoWorker: config.NoWorker, Demo: config.Demo}
	r.Use(s.recoverPanic, s.LimitTime, s.LimitBody, s.protect, pages.Once)
	if config.Demo != nil {
		config.Demo.Mount(r, pages)
	}
	r.GET("/healthz", gin.WrapF(config.Health.Live))
	r.GET("/readyz", gin.WrapF(config.Health.Ready))
	r.GET("/static/:version/:file", func(c *gin.Context) { static.Serve(c.Writer, c.Request, c.Param("version"), c.Param("file")) })
	rest.Route(r, s.Server)
	mcp.Route(r, s.Server)
	pages.Route(r)
	s.live = live.Route(r, pages)
	r.NoRoute(func(c *gin.Context) {
		s.Fail(c, api.Problemf(api.ProblemNotFound, "There is nothing at this address."))
	})
	return s, nil
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.engine.ServeHTTP(w, r) }

// WaitForSockets returns when the last socket has closed. http.Server's Shutdown does not wait for them.
func (s *Server) WaitForSockets() { s.live.Wait() }

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// protect sets the headers that every route shares.
func (s *Server) protect(c *gin.Context) {
	c.Header("Content-Security-Policy", contentSecurityPolicy)
	c.Header("X-Content-Type-Options", "nosniff")
	c.Header("Cross-Origin-Opener-Policy", "same-origin")
	// Invitation links hold a secret. "no-referrer" would also blank the Origin that the CSRF check reads.
	c.Header("Referrer-Policy", "same-origin")
	c.Header("Cache-Control", "no-store")
	if s.Secure() {
		c.Header("Strict-Transport-Security", "max-age=31536000")
	}
	if !serve.IsAPI(c) && s.crossOrigin.Check(c.Request) != nil {
		s.Fail(c, api.Problemf(api.ProblemForbidden, "This request came from another site, so it was refused."))
	}
}

// recoverPanic replaces gin's own recovery, which would log the request with its cookies.
func (s *Server) recoverPanic(c *gin.Context) {
	defer func() {
		cause := recover()
		if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		if cause != nil {
			s.Fail(c, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		}
	}()
	c.Next()
}
