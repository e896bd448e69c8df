package serve

import (
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
)

// Handler serves a request from a known caller. An error that it returns becomes the response.
type Handler func(c *gin.Context, caller auth.Caller) error

// Authenticated admits the holder of a bearer credential. The handler checks their rate.
func (s *Server) Authenticated(handle Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		scheme, credential, _ := strings.Cut(c.GetHeader("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			s.Fail(c, api.Problemf(api.ProblemUnauthenticated, "Send Authorization: Bearer with an agent's key or a person's token."))
			return
		}
		caller, err := s.Directory.Bearer(c.Request.Context(), strings.TrimSpace(credential))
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
