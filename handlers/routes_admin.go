package handlers

import "github.com/gin-gonic/gin"

func (s *Server) routeAdmin(r *gin.Engine) {
	r.GET("/admin", s.showForms(s.overviewPage))
	r.POST("/admin/pause", s.takeForm(s.overviewPage, s.pause))
	r.POST("/admin/resume", s.takeForm(s.overviewPage, s.resume))

	r.GET("/admin/people", s.showForms(s.peoplePage))
	r.POST("/admin/people", s.takeForm(s.peoplePage, s.invitePerson))
	r.GET("/admin/people/:person", s.showForms(s.personPage))
	r.POST("/admin/people/:person", s.takeForm(s.personPage, s.aboutPerson(s.setAccess)))
	r.POST("/admin/people/:person/disable", s.takeForm(s.personPage, s.aboutPerson(s.disablePerson)))
	r.POST("/admin/people/:person/enable", s.takeForm(s.personPage, s.aboutPerson(s.enablePerson)))
	r.POST("/admin/people/:person/reset", s.takeForm(s.personPage, s.aboutPerson(s.resetPerson)))
	r.POST("/admin/people/:person/unlink", s.takeForm(s.personPage, s.aboutPerson(s.unlinkPerson)))

	// An agent's name travels in the form, since ".." is a valid one.
	r.GET("/admin/agents", s.showForms(s.agentsPage))
	r.POST("/admin/agents", s.takeForm(s.agentsPage, s.createAgent))
	r.POST("/admin/agents/rotate", s.takeForm(s.agentsPage, s.rotateAgent))
	r.POST("/admin/agents/revoke", s.takeForm(s.agentsPage, s.revokeAgent))

	r.GET("/admin/notifications", s.showForms(s.notificationsPage))
	r.POST("/admin/notifications/test", s.takeForm(s.notificationsPage, s.testChannel))

	r.GET("/admin/policy", s.SignedIn(s.showPolicy))
	r.GET("/admin/policy/:version", s.SignedIn(s.showPolicy))

	r.GET("/account", s.showForms(s.accountPage))
	r.POST("/account/password", s.takeForm(s.accountPage, s.changePassword))
	r.POST("/account/tokens", s.takeForm(s.accountPage, s.createToken))
	r.POST("/account/tokens/revoke", s.takeForm(s.accountPage, s.revokeToken))
}
