package handlers

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) routeReports(r *gin.Engine) {
	r.GET("/history", s.SignedIn(s.showHistory))
}

func (s *Server) showHistory(c *gin.Context, caller auth.Caller) error {
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	query := approvals.ListQuery{Statuses: statusesOf(c), Cursor: c.Query("cursor"), Limit: defaultPageSize, Brief: true}
	actions, err := s.Actions.List(c.Request.Context(), caller, query)
	if err != nil {
		return err
	}
	return Render(c, http.StatusOK, web.History(page, actions))
}
