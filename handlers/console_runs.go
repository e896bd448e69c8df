package handlers

import (
	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

const stepsPerPage = 50

func (s *Server) runPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	run, err := s.Actions.GetRun(c.Request.Context(), caller, c.Param("run"))
	if err != nil {
		return nil, err
	}
	steps, err := s.Actions.List(c.Request.Context(), caller, approvals.ListQuery{Run: run.ID, Cursor: c.Query("cursor"), Limit: stepsPerPage})
	return web.Run(web.RunView{RunView: run, Page: page, Steps: steps}), err
}

func (s *Server) stopFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Actions.StopRun(c.Request.Context(), caller, c.Param("run"), api.Stop{Reason: formText(c, "reason")})
	return web.RunPath(c.Param("run")), web.Receipt{}, err
}

func (s *Server) revokeFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Actions.RevokeGrant(c.Request.Context(), caller, c.Param("run"), c.Param("grant"))
	return web.RunPath(c.Param("run")), web.Receipt{Message: "The grant is revoked. No call starts on it from now on."}, err
}

func (s *Server) stopFromCard(c *gin.Context, caller auth.Caller) error {
	action, err := s.Actions.Get(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	_, err = s.Actions.StopRun(c.Request.Context(), caller, action.RunID, api.Stop{Reason: formText(c, "reason")})
	return err
}
