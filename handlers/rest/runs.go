package rest

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/toolcall"
)

func (s *Server) openRun(c *gin.Context, caller auth.Caller) error {
	request, err := readOptionalJSON[api.RunRequest](c)
	if err != nil {
		return err
	}
	run, created, err := s.Runs.OpenRun(c.Request.Context(), caller, request)
	if err != nil || !created {
		return s.replyWithRun(c, http.StatusOK)(run, err)
	}
	c.Header("Location", "/v1/runs/"+run.ID)
	return s.replyWithRun(c, http.StatusCreated)(run, nil)
}

func (s *Server) getRun(c *gin.Context, caller auth.Caller) error {
	return s.replyWithRun(c, http.StatusOK)(s.Runs.GetRun(c.Request.Context(), caller, c.Param("run")))
}

func (s *Server) reportUsage(c *gin.Context, caller auth.Caller) error {
	usage, err := readJSON[api.Usage](c)
	if err != nil {
		return err
	}
	return s.replyWithRun(c, http.StatusOK)(s.Runs.ReportUsage(c.Request.Context(), caller, c.Param("run"), usage))
}

func (s *Server) stopRun(c *gin.Context, caller auth.Caller) error {
	stop, err := readOptionalJSON[api.Stop](c)
	if err != nil {
		return err
	}
	return s.replyWithRun(c, http.StatusOK)(s.Runs.StopRun(c.Request.Context(), caller, c.Param("run"), stop))
}

func (s *Server) revokeGrant(c *gin.Context, caller auth.Caller) error {
	return s.replyWithRun(c, http.StatusOK)(s.Runs.RevokeGrant(c.Request.Context(), caller, c.Param("run"), c.Param("grant")))
}

func (s *Server) screenText(c *gin.Context, caller auth.Caller) error {
	request, err := readJSON[api.ScreenRequest](c)
	if err != nil {
		return err
	}
	if request.Text == nil {
		return api.Problemf(api.ProblemInvalidRequest, "text is required.")
	}
	screening, err := s.Runs.Screen(c.Request.Context(), caller, *request.Text)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, screening)
}

// replyWithRun returns a function that takes an operation's two results as they come.
func (s *Server) replyWithRun(c *gin.Context, status int) func(*runs.RunView, error) error {
	return func(view *runs.RunView, err error) error {
		if err != nil {
			return err
		}
		view.URL = s.BaseURL + "/runs/" + view.ID
		return reply(c, status, view.Run)
	}
}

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
