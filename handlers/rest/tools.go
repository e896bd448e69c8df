package rest

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/toolcall"
)

func (s *Server) listTools(c *gin.Context, caller auth.Caller) error {
	tools, err := s.Runs.Tools(c.Request.Context(), caller, c.Query("run"))
	if err != nil {
		return err
	}
	if c.Query("format") == "" {
		return reply(c, http.StatusOK, api.Page[api.Tool]{Items: tools})
	}
	definitions, err := toolcall.Definitions(api.Format(c.Query("format")), tools)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, api.Page[jsontext.Value]{Items: definitions})
}
