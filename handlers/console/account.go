package console

import (
	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) accountPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	tokens, err := s.Directory.OwnTokens(c.Request.Context(), caller)
	return web.Account(page, tokens), err
}

func (s *Server) setProfile(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	err := s.Directory.SetProfile(c.Request.Context(), caller, c.PostForm("name"), c.PostForm("time_zone"))
	return "/account", web.Receipt{Message: "Saved your name and time zone."}, err
}

func (s *Server) changePassword(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	if err := requireConfirmed(c); err != nil {
		return "", web.Receipt{}, err
	}
	password := newPassword(c)
	session, err := s.Directory.ChangePassword(c.Request.Context(), caller, c.PostForm("current"), password, c.ClientIP())
	if err == nil {
		s.setSessionCookie(c, session)
	}
	message := "Changed your password, and signed you out everywhere else. Any tokens that you had have ended."
	if password.KeepTokens {
		message = "Changed your password, and signed you out everywhere else. Your tokens keep working."
	}
	return "/account", web.Receipt{Message: message}, err
}

// requireConfirmed refuses a new password that was typed in two ways. A program need not send it twice.
func requireConfirmed(c *gin.Context) error {
	if again, sent := c.GetPostForm("password_again"); sent && again != c.PostForm("password") {
		return api.Problemf(api.ProblemInvalidRequest, "The two new passwords differ. Type the same one twice.")
	}
	return nil
}

func newPassword(c *gin.Context) auth.NewPassword {
	return auth.NewPassword{Text: c.PostForm("password"), KeepTokens: c.PostForm("keep_tokens") != ""}
}

func (s *Server) createToken(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	token, err := s.Directory.CreateOwnToken(c.Request.Context(), caller, c.PostForm("label"))
	return "/account", web.Receipt{Message: "This is your new token.", Secret: token}, err
}

func (s *Server) revokeToken(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	return "/account", web.Receipt{Message: "Revoked the token."}, s.Directory.RevokeOwnToken(c.Request.Context(), caller, c.PostForm("token"))
}
