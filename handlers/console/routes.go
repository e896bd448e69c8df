package console

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/web"
)

// Route adds the routes that take only the session cookie, and those that lead to one.
func (s *Server) Route(r *gin.Engine) {
	s.routes = r.Routes
	r.NoMethod(s.wrongMethod)
	s.routeAdmin(r)
	s.routePasskeys(r)
	s.routeSlack(r)

	r.GET("/signin", s.Public(s.showSignIn))
	r.POST("/signin", s.Public(s.signIn))
	r.GET("/signin/oidc", s.Public(s.beginSSO))
	r.GET(ssoCallbackPath, s.Public(s.finishSSO))
	r.GET("/setup/:secret", s.Public(s.showSetup))
	r.POST("/setup/:secret", s.Public(s.completeSetup))
	r.GET("/invitations/:secret", s.Public(s.showInvitation))
	r.POST("/invitations/:secret", s.Public(s.acceptInvitation))
	r.POST("/signout", s.SignedIn(s.signOut))
	r.GET("/download", s.show(s.downloadPage))

	r.GET("/", s.SignedIn(s.showInbox))
	r.GET("/actions/:id", s.SignedIn(s.showInbox))
	r.GET("/actions/:id/next", s.SignedIn(s.showNext))
	r.POST("/actions/:id/votes", s.decide(s.vote))
	r.POST("/actions/:id/withdraw", s.decide(fieldless(s.Actions.Withdraw)))
	r.POST("/actions/:id/edit", s.decide(s.edit))
	r.POST("/actions/:id/notes", s.decide(s.addNote))
	r.POST("/actions/:id/cancel", s.decide(fieldless(s.Actions.Cancel)))
	r.POST("/actions/:id/resolve", s.decide(s.resolve))
	r.POST("/actions/:id/dismiss", s.decide(fieldless(s.Actions.Dismiss)))
	r.POST("/actions/:id/collect", s.takeForm(s.overviewPage, s.collect))

	r.GET("/runs/:run", s.show(s.runPage))
	r.POST("/runs/:run/stop", s.takeForm(s.runPage, s.stopFromRunPage))
	r.POST("/runs/:run/grants/:grant/revoke", s.takeForm(s.runPage, s.revokeFromRunPage))
	r.POST("/actions/:id/stop-run", s.decide(s.stopFromCard))

	r.GET("/history", s.SignedIn(s.showHistory))
	r.GET("/history/export", s.SignedIn(s.exportHistory))
	r.GET("/insights", s.SignedIn(s.showInsights))
	r.GET("/proof", s.show(s.proofPage))
	r.GET("/proof/checkpoint", s.SignedIn(s.downloadCheckpoint))
	r.GET("/proof/key", s.SignedIn(s.downloadPublicKey))
	r.GET("/actions/:id/evidence", s.show(s.evidencePage))
}

func (s *Server) routeAdmin(r *gin.Engine) {
	r.GET("/admin", s.show(s.overviewPage))
	r.POST("/admin/pause", s.takeForm(s.overviewPage, s.pause))
	r.POST("/admin/resume", s.takeForm(s.overviewPage, s.resume))

	r.GET("/admin/people", s.show(s.peoplePage))
	r.POST("/admin/people", s.takeForm(s.peoplePage, s.invitePerson))
	r.GET("/admin/people/:person", s.show(s.personPage))
	r.POST("/admin/people/:person", s.takeForm(s.personPage, s.aboutPerson(s.setAccess)))
	r.POST("/admin/people/:person/disable", s.takeForm(s.personPage, s.aboutPerson(s.disablePerson)))
	r.POST("/admin/people/:person/enable", s.takeForm(s.personPage, s.aboutPerson(s.enablePerson)))
	r.POST("/admin/people/:person/reset", s.takeForm(s.personPage, s.aboutPerson(s.resetPerson)))
	r.POST("/admin/people/:person/confirm", s.takeForm(s.personPage, s.aboutPerson(s.askToConfirm)))
	r.POST("/admin/people/:person/unlink", s.takeForm(s.personPage, s.aboutPerson(s.unlinkPerson)))
	r.POST("/admin/people/:person/remove-passkey", s.takeForm(s.personPage, s.aboutPerson(s.removeTheirPasskey)))

	// An agent's name travels in the form or the query, since ".." is a valid one.
	r.GET("/admin/agents", s.show(s.agentsPage))
	r.POST("/admin/agents", s.takeForm(s.agentsPage, s.createAgent))
	r.GET("/admin/agents/edit", s.show(s.agentPage))
	r.POST("/admin/agents/edit", s.takeForm(s.agentPage, s.changeAgent))
	r.POST("/admin/agents/rotate", s.takeForm(s.agentsPage, s.rotateAgent))
	r.POST("/admin/agents/revoke", s.takeForm(s.agentsPage, s.revokeAgent))

	r.GET("/admin/notifications", s.show(s.notificationsPage))
	r.POST("/admin/notifications/test", s.takeForm(s.notificationsPage, s.testChannel))

	r.GET("/admin/policy", s.show(s.policyPage))
	r.POST("/admin/policy", s.takeForm(s.policyPage, s.proposePolicy))
	r.GET("/admin/policy/:version", s.show(s.policyPage))

	r.GET("/account", s.show(s.accountPage))
	r.POST("/account/profile", s.takeForm(s.accountPage, s.setProfile))
	r.POST("/account/password", s.takeForm(s.accountPage, s.changePassword))
	r.POST("/account/tokens", s.takeForm(s.accountPage, s.createToken))
	r.POST("/account/tokens/revoke", s.takeForm(s.accountPage, s.revokeToken))
}

// A person can be sent to an address that is no page, most often by signing in again. They must still land on one.

// downloads names the addresses that answer with a file. A browser that is sent to one stays on the page that it was on.
var downloads = map[string]string{
	"/history/export":   "the export",
	"/proof/checkpoint": "the checkpoint",
	"/proof/key":        "the public key",
}

// downloadAs has the browser save the answer as a file.
func downloadAs(c *gin.Context, name string) {
	c.Header("Content-Disposition", fmt.Sprintf("attachment; filename=%q", name))
}

// landing returns where to send a person who has signed in on their way to next.
func landing(next string) string {
	next = LocalPath(next)
	if file, _, _ := strings.Cut(next, "?"); downloads[file] != "" {
		return "/download?" + url.Values{"file": {next}}.Encode()
	}
	return next
}

func (s *Server) downloadPage(c *gin.Context, _ auth.Caller, page web.FormsPage) (templ.Component, error) {
	address := LocalPath(c.Query("file"))
	file, query, _ := strings.Cut(address, "?")
	if downloads[file] == "" {
		return nil, api.Problemf(api.ProblemNotFound, "There is no such download.")
	}
	back := url.URL{Path: s.pageAbove(file), RawQuery: query}
	return web.Download(page.Page, downloads[file], address, back.String()), nil
}

// wrongMethod leads from the address of a form, where the browser stays after a refusal, to the page that has the form.
func (s *Server) wrongMethod(c *gin.Context) {
	if c.Request.Method != http.MethodGet || serve.IsAPI(c) {
		s.Fail(c, api.Problemf(api.ProblemMethodNotAllowed, "This address does not take %s.", c.Request.Method))
		return
	}
	page := url.URL{Path: s.pageAbove(c.Request.URL.Path), RawQuery: c.Request.URL.RawQuery}
	c.Redirect(http.StatusSeeOther, page.String())
}

// pageAbove returns the nearest address above a path that can be opened.
func (s *Server) pageAbove(below string) string {
	above := path.Dir(below)
	opens := func(route gin.RouteInfo) bool {
		return route.Method == http.MethodGet && slices.EqualFunc(strings.Split(route.Path, "/"), strings.Split(above, "/"),
			func(pattern, part string) bool { return pattern == part || strings.HasPrefix(pattern, ":") })
	}
	if above == "/" || slices.ContainsFunc(s.routes(), opens) {
		return above
	}
	return s.pageAbove(above)
}
