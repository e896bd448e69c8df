package rest

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
)

func (s *Server) listEvents(c *gin.Context, caller auth.Caller) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	page, err := s.Verifier.Events(c.Request.Context(), caller, c.Query("action"), c.Query("cursor"), limit)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}
