package handlers

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/auth"
)

func (s *Server) listTools(c *gin.Context, caller auth.Caller) error {
	tools, err := s.Actions.Tools(c.Request.Context(), caller, c.Query("run"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, api.Page[api.Tool]{Items: tools})
}
