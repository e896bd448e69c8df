package console

import (
	"errors"
	"net/http"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/web"
)

func (s *Server) showSignIn(c *gin.Context) error {
	form := web.Credentials{Next: LocalPath(c.Query("next")), Again: c.Query("again") != ""}
	if caller, err := s.Directory.Session(c.Request.Context(), s.SessionOf(c)); err == nil && form.Again {
		form.Email = caller.Person.Email
	}
	return s.renderSignIn(c, http.StatusOK, form)
}

func (s *Server) renderSignIn(c *gin.Context, status int, form web.Credentials) error {
	// This is only a hint, so the form is shown without it while the database is away.
	form.NoAccounts, _ = s.Directory.Empty(c.Request.Context())
	_, err := passkey.SiteAt(s.BaseURL)
	form.Passkeys = err == nil
	return serve.Render(c, status, web.SignIn(form, s.Directory.Options(), s.DemoBanner()))
}

func (s *Server) signIn(c *gin.Context) error {
	form := web.Credentials{Email: c.PostForm("email"), Next: LocalPath(c.PostForm("next")), Again: c.PostForm("again") != ""}
	session, err := s.Directory.SignIn(c.Request.Context(), form.Email, c.PostForm("password"), c.ClientIP())
	if err != nil {
		return s.refuseSignIn(c, form, err)
	}
	return s.replaceSession(c, session, form.Next)
}

func (s *Server) refuseSignIn(c *gin.Context, form web.Credentials, err error) error {
	problem := s.ProblemOf(c, err)
	form.Error = problem.Detail
	return s.renderSignIn(c, problem.Status, form)
}

// replaceSession ends the session that the browser had, which signing out could no longer reach.
func (s *Server) replaceSession(c *gin.Context, session, next string) error {
	ctx, earlier := c.Request.Context(), s.SessionOf(c)
	if caller, err := s.Directory.Session(ctx, earlier); err == nil {
		if err := s.Directory.SignOut(ctx, caller, earlier); err != nil {
			return err
		}
	}
	return s.EnterSession(c, session, next)
}

func (s *Server) signOut(c *gin.Context, caller auth.Caller) error {
	if err := s.Directory.SignOut(c.Request.Context(), caller, s.SessionOf(c)); err != nil {
		return err
	}
	return s.EnterSession(c, "", "/signin")
}

func (s *Server) showSetup(c *gin.Context) error {
	if err := s.Directory.CheckSetupLink(c.Request.Context(), c.Param("secret")); err != nil {
		return err
	}
	return serve.Render(c, http.StatusOK, web.Setup(web.Credentials{}))
}

func (s *Server) completeSetup(c *gin.Context) error {
	form := web.Credentials{Email: c.PostForm("email")}
	var session string
	err := requireConfirmed(c)
	if err == nil {
		session, err = s.Directory.CompleteSetup(c.Request.Context(), c.Param("secret"), form.Email, c.PostForm("password"), c.ClientIP())
	}
	switch {
	case api.ProblemCodeOf(err) == api.ProblemInvalidRequest:
		form.Error = err.Error()
		return serve.Render(c, http.StatusUnprocessableEntity, web.Setup(form))
	case err != nil:
		return err
	}
	return s.EnterSession(c, session, "/")
}

func (s *Server) showInvitation(c *gin.Context) error {
	return s.renderInvitation(c, http.StatusOK, "")
}

func (s *Server) acceptInvitation(c *gin.Context) error {
	if err := requireConfirmed(c); err != nil {
		return s.renderInvitation(c, http.StatusUnprocessableEntity, err.Error())
	}
	session, err := s.Directory.AcceptInvitation(c.Request.Context(), c.Param("secret"), newPassword(c), c.ClientIP())
	switch {
	case api.ProblemCodeOf(err) == api.ProblemInvalidRequest:
		return s.renderInvitation(c, http.StatusUnprocessableEntity, err.Error())
	case err != nil:
		return err
	}
	s.confirmNewcomer(c, session)
	return s.EnterSession(c, session, "/")
}

func (s *Server) renderInvitation(c *gin.Context, status int, fault string) error {
	person, err := s.Directory.Invitee(c.Request.Context(), c.Param("secret"))
	if err != nil {
		return err
	}
	form := web.Credentials{Email: person.Email, Error: fault}
	form.ReplacesPassword, form.KeepTokens = person.PasswordHash != "", newPassword(c).KeepTokens
	return serve.Render(c, status, web.Invitation(form))
}

const (
	ssoCallbackPath = "/signin/oidc/callback"
	// maxNext keeps the ticket within what a browser stores in one cookie.
	maxNext = 2000
)

// beginSSO is reached by a link, since the CSP would not let a form's redirect leave this site.
func (s *Server) beginSSO(c *gin.Context) error {
	errand := auth.Errand{Next: LocalPath(c.Query("next")), Again: c.Query("again") != ""}
	if len(errand.Next) > maxNext {
		errand.Next = "/"
	}
	address, ticket, err := s.Directory.BeginSSO(c.Request.Context(), errand, s.BaseURL+ssoCallbackPath)
	if err != nil {
		return s.refuseSSO(c, errand, err)
	}
	s.setTicketCookie(c, ticket, int(auth.FlowLifetime.Seconds()))
	return redirect(c, address)
}

func (s *Server) finishSSO(c *gin.Context) error {
	ctx := c.Request.Context()
	ticket, _ := c.Cookie(s.ticketCookieName())
	arrival, err := s.Directory.FinishSSO(ctx, ticket, c.Request.URL.Query(), s.BaseURL+ssoCallbackPath, c.ClientIP())
	if arrival.Changed != nil {
		if err := s.Admin.Recount(ctx, arrival.Changed); err != nil {
			return err
		}
	}
	if err != nil {
		return s.refuseSSO(c, arrival.Errand, err)
	}
	s.setTicketCookie(c, "", -1)
	return s.replaceSession(c, arrival.Session, arrival.Next)
}

func (s *Server) refuseSSO(c *gin.Context, errand auth.Errand, err error) error {
	s.Log.Warn("a single sign-on failed", "error", err)
	return s.refuseSignIn(c, web.Credentials{Next: LocalPath(errand.Next), Again: errand.Again}, err)
}

func (s *Server) ticketCookieName() string { return s.cookieName() + "_sso" }

// setTicketCookie is Lax, since the browser comes back from another site.
func (s *Server) setTicketCookie(c *gin.Context, ticket string, maxAge int) {
	c.SetSameSite(http.SameSiteLaxMode)
	c.SetCookie(s.ticketCookieName(), ticket, maxAge, "/", "", s.Secure(), true)
}

func (s *Server) accountPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	tokens, err := s.Directory.OwnTokens(c.Request.Context(), caller)
	if err != nil {
		return nil, err
	}
	passkeys, err := s.ownPasskeys(c.Request.Context(), caller)
	slack, slackErr := s.Directory.OwnSlackLink(c.Request.Context(), caller)
	return web.Account(page, tokens, passkeys, slack), errors.Join(err, slackErr)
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
	receipt := web.Receipt{Message: message}
	// The password has changed by now, so the warning is given even if the passkeys cannot be read.
	if passkeys, err := s.Directory.Passkeys(c.Request.Context(), caller, caller.Person); err != nil || len(passkeys) > 0 {
		receipt.Warning = "Your passkeys still sign you in. Remove any below that you did not add."
	}
	return "/account", receipt, err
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
