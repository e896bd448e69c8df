package handlers

import (
	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) accountPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	tokens, err := s.Directory.OwnTokens(c.Request.Context(), caller)
	return web.Account(page, tokens), err
}

func (s *Server) changePassword(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	session, err := s.Directory.ChangePassword(c.Request.Context(), caller, c.PostForm("current"), c.PostForm("password"), c.ClientIP())
	if err == nil {
		s.setSessionCookie(c, session)
	}
	return "/account", web.Receipt{Message: "Changed your password, and signed you out everywhere else."}, err
}

func (s *Server) createToken(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	token, err := s.Directory.CreateOwnToken(c.Request.Context(), caller, c.PostForm("label"))
	return "/account", web.Receipt{Message: "This is your new token.", Secret: token}, err
}

func (s *Server) revokeToken(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	return "/account", web.Receipt{Message: "Revoked the token."}, s.Directory.RevokeOwnToken(c.Request.Context(), caller, c.PostForm("token"))
}
