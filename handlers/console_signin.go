package handlers

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) showSignIn(c *gin.Context) error {
	return Render(c, http.StatusOK, web.SignIn(web.Credentials{Next: LocalPath(c.Query("next"))}, s.demoBanner()))
}

func (s *Server) signIn(c *gin.Context) error {
	form := web.Credentials{Email: c.PostForm("email"), Next: LocalPath(c.PostForm("next"))}
	session, err := s.Directory.SignIn(c.Request.Context(), form.Email, c.PostForm("password"), c.ClientIP())
	if err != nil {
		problem := s.problemOf(c, err)
		form.Error = problem.Detail
		return Render(c, problem.Status, web.SignIn(form, s.demoBanner()))
	}
	return s.EnterSession(c, session, form.Next)
}

func (s *Server) signOut(c *gin.Context, caller auth.Caller) error {
	if err := s.Directory.SignOut(c.Request.Context(), caller, s.sessionOf(c)); err != nil {
		return err
	}
	return s.EnterSession(c, "", "/signin")
}

func (s *Server) showSetup(c *gin.Context) error {
	if err := s.Directory.CheckSetupLink(c.Request.Context(), c.Param("secret")); err != nil {
		return err
	}
	return Render(c, http.StatusOK, web.Setup(web.Credentials{}))
}

func (s *Server) completeSetup(c *gin.Context) error {
	form := web.Credentials{Email: c.PostForm("email")}
	session, err := s.Directory.CompleteSetup(c.Request.Context(), c.Param("secret"), form.Email, c.PostForm("password"), c.ClientIP())
	switch {
	case api.ProblemCodeOf(err) == api.ProblemInvalidRequest:
		form.Error = err.Error()
		return Render(c, http.StatusUnprocessableEntity, web.Setup(form))
	case err != nil:
		return err
	}
	return s.EnterSession(c, session, "/")
}

func (s *Server) showInvitation(c *gin.Context) error {
	return s.renderInvitation(c, http.StatusOK, "")
}

func (s *Server) acceptInvitation(c *gin.Context) error {
	session, err := s.Directory.AcceptInvitation(c.Request.Context(), c.Param("secret"), c.PostForm("password"), c.ClientIP())
	switch {
	case api.ProblemCodeOf(err) == api.ProblemInvalidRequest:
		return s.renderInvitation(c, http.StatusUnprocessableEntity, err.Error())
	case err != nil:
		return err
	}
	return s.EnterSession(c, session, "/")
}

func (s *Server) renderInvitation(c *gin.Context, status int, fault string) error {
	person, err := s.Directory.Invitee(c.Request.Context(), c.Param("secret"))
	if err != nil {
		return err
	}
	return Render(c, status, web.Invitation(web.Credentials{Email: person.Email, Error: fault}))
}
