package console

import (
	"context"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

const stepsPerPage = 50

func (s *Server) runPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.RunView(c.Request.Context(), caller, c.Param("run"), page)
	return web.Run(view), err
}

// RunView reads what a run's page shows.
func (s *Server) RunView(ctx context.Context, caller auth.Caller, id string, page web.FormsPage) (view web.RunView, err error) {
	view.Page = page
	if view.RunView, err = s.Runs.GetRun(ctx, caller, id); err != nil {
		return view, err
	}
	view.Steps, err = s.Inbox.List(ctx, caller, inbox.ListQuery{Run: view.ID, Cursor: page.URL.Query().Get("cursor"), Limit: stepsPerPage})
	return view, err
}

func (s *Server) stopFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Runs.StopRun(c.Request.Context(), caller, c.Param("run"), api.Stop{Reason: formText(c, "reason")})
	return web.RunPath(c.Param("run")), web.Receipt{}, err
}

func (s *Server) revokeFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Runs.RevokeGrant(c.Request.Context(), caller, c.Param("run"), c.Param("grant"))
	return web.RunPath(c.Param("run")), web.Receipt{Message: "The grant is revoked. No call starts on it from now on."}, err
}

func (s *Server) stopFromCard(c *gin.Context, caller auth.Caller) error {
	action, err := s.Store.Get(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	_, err = s.Runs.StopRun(c.Request.Context(), caller, action.RunID, api.Stop{Reason: formText(c, "reason")})
	return err
}
