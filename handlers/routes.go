package handlers

import (
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/static"
)

func (s *Server) route(r *gin.Engine) {
	r.GET("/healthz", gin.WrapF(s.Health.Live))
	r.GET("/readyz", gin.WrapF(s.Health.Ready))
	r.GET("/openapi.json", s.serveOpenAPI)
	r.GET("/v1/openapi.json", s.serveOpenAPI)
	r.GET("/static/:version/:file", func(c *gin.Context) { static.Serve(c.Writer, c.Request, c.Param("version"), c.Param("file")) })

	// The API takes only bearer credentials, and the console only the session cookie.
	r.POST("/v1/actions", s.rest(s.submitAction))
	r.GET("/v1/actions", s.rest(s.listActions))
	r.GET("/v1/actions/:id", s.rest(s.getAction))
	r.POST("/v1/actions/:id/votes", s.rest(s.voteOnAction))
	r.POST("/v1/actions/:id/withdraw", s.rest(s.withdrawVote))
	r.POST("/v1/actions/:id/edit", s.rest(s.editAction))
	r.POST("/v1/actions/:id/cancel", s.rest(s.cancelAction))
	r.POST("/v1/actions/:id/resolve", s.rest(s.resolveAction))
	r.POST("/v1/runs", s.rest(s.openRun))
	r.GET("/v1/runs/:run", s.rest(s.getRun))
	r.POST("/v1/runs/:run/usage", s.rest(s.reportUsage))
	r.POST("/v1/runs/:run/stop", s.rest(s.stopRun))
	r.POST("/v1/runs/:run/grants/:grant/revoke", s.rest(s.revokeGrant))
	r.POST("/v1/screen", s.rest(s.screenText))
	r.GET("/v1/tools", s.rest(s.listTools))
	r.POST(mcpPath, s.authenticated(s.serveMCP))
	r.GET("/v1/audit/events", s.rest(s.listEvents))

	r.GET("/signin", s.Public(s.showSignIn))
	r.POST("/signin", s.Public(s.signIn))
	r.GET("/signin/oidc", s.Public(s.beginSSO))
	r.GET(ssoCallbackPath, s.Public(s.finishSSO))
	r.GET("/setup/:secret", s.Public(s.showSetup))
	r.POST("/setup/:secret", s.Public(s.completeSetup))
	r.GET("/invitations/:secret", s.Public(s.showInvitation))
	r.POST("/invitations/:secret", s.Public(s.acceptInvitation))
	r.POST("/signout", s.SignedIn(s.signOut))

	r.GET("/", s.SignedIn(s.showInbox))
	r.GET("/actions/:id", s.SignedIn(s.showInbox))
	r.POST("/actions/:id/votes", s.SignedIn(s.decide(s.vote)))
	r.POST("/actions/:id/withdraw", s.SignedIn(s.decide(s.withdraw)))
	r.POST("/actions/:id/edit", s.SignedIn(s.decide(s.edit)))
	r.POST("/actions/:id/cancel", s.SignedIn(s.decide(s.cancel)))
	r.POST("/actions/:id/resolve", s.SignedIn(s.decide(s.resolve)))
	r.POST("/actions/:id/dismiss", s.SignedIn(s.decide(s.dismiss)))
	r.GET("/live", s.limitSockets, s.live)

	s.routeRuns(r)
	s.routeReports(r)
	s.routeProof(r)
	s.routeAdmin(r)

	r.NoRoute(func(c *gin.Context) {
		s.fail(c, api.Problemf(api.ProblemNotFound, "There is nothing at this address."))
	})
	r.NoMethod(func(c *gin.Context) {
		s.fail(c, api.Problemf(api.ProblemMethodNotAllowed, "This address does not take %s.", c.Request.Method))
	})
}
