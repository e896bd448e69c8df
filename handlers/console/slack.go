package console

import (
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) routeSlack(r *gin.Engine) {
	r.POST("/account/slack", s.takeForm(s.accountPage, s.beginSlackLink))
	r.POST("/account/slack/finish", s.takeForm(s.accountPage, s.finishSlackLink))
	r.POST("/account/slack/unlink", s.takeForm(s.accountPage, s.unlinkSlack))
}

func (s *Server) beginSlackLink(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	if !s.Directory.Options().Slack {
		return "", web.Receipt{}, api.Problemf(api.ProblemNotFound, "This server has no Slack app.")
	}
	code, err := s.Directory.BeginSlackLink(c.Request.Context(), caller)
	return "/account", web.Receipt{Message: "Send this in Slack, in any conversation. Then type its answer below.", Secret: "/twokey link " + code}, err
}

func (s *Server) finishSlackLink(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	err := s.Directory.FinishSlackLink(c.Request.Context(), caller, c.PostForm("slack_code"))
	return "/account", web.Receipt{Message: "Linked your Slack account."}, err
}

func (s *Server) unlinkSlack(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	return "/account", web.Receipt{Message: "No Slack account is linked to yours now."}, s.Directory.UnlinkOwnSlack(c.Request.Context(), caller)
}
