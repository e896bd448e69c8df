package handlers

import (
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

const agentsPath = "/admin/agents"

func (s *Server) agentsPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	agents, err := s.Directory.Agents(c.Request.Context(), caller)
	if err != nil {
		return nil, err
	}
	readiness, err := s.Actions.Readiness(c.Request.Context(), caller)
	return web.AdminAgents(page, readiness, agents), err
}

func (s *Server) createAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	typed := func(field string) string { return strings.TrimSpace(c.PostForm(field)) }
	agent := auth.NewAgent{Name: typed("name"), Profile: typed("profile"), Owner: typed("owner")}
	key, err := s.Directory.AddAgent(c.Request.Context(), caller, agent)
	return agentsPath, web.Receipt{Message: "This is the key of " + agent.Name + ".", Secret: key}, err
}

func (s *Server) rotateAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	name := c.PostForm("agent")
	key, err := s.Directory.RotateAgent(c.Request.Context(), caller, name)
	return agentsPath, web.Receipt{Message: "This is the new key of " + name + ". The old one no longer works.", Secret: key}, err
}

func (s *Server) revokeAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	name := c.PostForm("agent")
	err := s.Directory.RevokeAgent(c.Request.Context(), caller, name)
	if err == nil {
		err = s.Actions.ReassessAgent(c.Request.Context(), name)
	}
	return agentsPath, web.Receipt{Message: "Revoked " + name + "."}, err
}
