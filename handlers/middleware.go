package handlers

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/serve"
)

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
