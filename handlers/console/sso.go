package console

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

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
