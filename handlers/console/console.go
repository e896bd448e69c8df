// Package console is the console's pages and forms.
package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/web"
)

// Server serves the console's pages and forms.
type Server struct {
	*serve.Server
	Reports *reports.Service
	Forms   *forms.Store
	// NoWorker reports whether every page should say that no worker is running.
	NoWorker func(context.Context) (bool, error)
	// Demo is nil except under --demo.
	Demo Demo

	routes func() gin.RoutesInfo
	// foundSetUp is when the first steps were last found to be done.
	foundSetUp atomic.Pointer[time.Time]
}

// Demo adds the demo's conveniences to the console.
type Demo interface {
	// Banner describes what every page offers.
	Banner() *web.Demo
	// Mount adds the demo's own pages. It is called before any other route is added.
	Mount(router gin.IRouter, console *Server)
}

// Public serves a page that needs no session.
func (s *Server) Public(handle func(*gin.Context) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		err := parseForm(c)
		if err == nil {
			err = handle(c)
		}
		if err != nil {
			s.Fail(c, err)
		}
	}
}

// parseForm reports the error that gin would swallow, reading an oversized form as an empty one.
func parseForm(c *gin.Context) error {
	err := c.Request.ParseForm()
	if err == nil && c.ContentType() == gin.MIMEMultipartPOSTForm {
		err = c.Request.ParseMultipartForm(serve.MaxBody) // No body is larger, so nothing goes to disk.
	}
	if err != nil && api.ProblemCodeOf(err) == "" {
		return api.Problemf(api.ProblemInvalidParameter, "The form or address cannot be read: %v.", err)
	}
	return err
}

// SignedIn serves a page to the holder of a session, and sends anyone else to sign in.
func (s *Server) SignedIn(handle serve.Handler) gin.HandlerFunc {
	return s.Public(func(c *gin.Context) error {
		caller, err := s.Directory.UseSession(c.Request.Context(), s.SessionOf(c))
		if api.ProblemCodeOf(err) == api.ProblemUnauthenticated {
			c.Abort() // This redirect is not that of a form which was accepted.
			return redirect(c, signInPath(c))
		}
		if err != nil {
			return err
		}
		caller.Shown = forms.StateOf(c.Request.PostForm)
		return handle(c, caller)
	})
}

// signInPath leads back to the page that was asked for, or to the one that a form was on.
func signInPath(c *gin.Context) string {
	next := c.Request.URL.RequestURI()
	if c.Request.Method != http.MethodGet {
		next = "/"
		if referer, err := url.Parse(c.Request.Referer()); err == nil {
			next = referer.RequestURI()
		}
	}
	if next == "/" {
		return "/signin"
	}
	return "/signin?" + url.Values{"next": {next}}.Encode()
}

// LocalPath returns next if it is a path on this server, and otherwise the inbox.
func LocalPath(next string) string {
	// Browsers read a backslash as a slash, and drop tabs and line breaks.
	if _, err := url.Parse(next); err != nil || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) {
		return "/"
	}
	return next
}

func redirect(c *gin.Context, path string) error {
	c.Redirect(http.StatusSeeOther, path)
	return nil
}

// cookieName has the __Host- prefix under HTTPS, so that a sibling domain cannot plant a session.
func (s *Server) cookieName() string {
	if s.Secure() {
		return "__Host-twokey_session"
	}
	return "twokey_session"
}

// SessionOf returns the secret of the browser's session, or "".
func (s *Server) SessionOf(c *gin.Context) string {
	session, _ := c.Cookie(s.cookieName())
	return session
}

// EnterSession hands the browser its session, or takes it away if that is empty, and sends it on.
func (s *Server) EnterSession(c *gin.Context, session, next string) error {
	s.reseat(c)
	s.setSessionCookie(c, session)
	return redirect(c, landing(next))
}

func (s *Server) setSessionCookie(c *gin.Context, session string) {
	maxAge := int(s.Directory.Options().SessionLifetime.Seconds())
	if session == "" {
		maxAge = -1
	}
	// Lax, so that a review link in a mail or a chat opens signed in. No GET decides anything.
	c.SetSameSite(http.SameSiteLaxMode)
	c.SetCookie(s.cookieName(), session, maxAge, "/", "", s.Secure(), true)
}

// Page returns what frames every signed-in page.
func (s *Server) Page(c *gin.Context, caller auth.Caller) (web.Page, error) {
	counts, err := s.Inbox.Counts(c.Request.Context(), caller)
	if err != nil {
		return web.Page{}, err
	}
	noWorker, err := s.NoWorker(c.Request.Context())
	if err != nil {
		return web.Page{}, err
	}
	pauses, err := s.Admin.Pauses(c.Request.Context(), caller)
	location := readerZone(c, caller)
	return web.Page{
		Person: caller.Person, Counts: counts, URL: c.Request.URL, BaseURL: s.BaseURL, Pauses: pauses, NoWorker: noWorker,
		ReaderZone: location, Zone: location, Demo: s.DemoBanner(), NewPasskey: caller.NewPasskey,
	}, err
}

// zoneCookie is set by the console's script, to the browser's zone.
const zoneCookie = "twokey_zone"

func readerZone(c *gin.Context, caller auth.Caller) *time.Location {
	browsers, _ := c.Cookie(zoneCookie)
	location, err := zone.Load(cmp.Or(caller.Person.TimeZone, browsers))
	if err != nil {
		return time.UTC
	}
	return location
}

// DemoBanner returns what the demo adds to every page, or nil.
func (s *Server) DemoBanner() *web.Demo {
	if s.Demo == nil {
		return nil
	}
	return s.Demo.Banner()
}

// formText reads a textarea, in which browsers send line breaks as CRLF.
func formText(c *gin.Context, name string) string {
	return strings.ReplaceAll(c.PostForm(name), "\r\n", "\n")
}
