package console

import (
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

const agentsPath = "/admin/agents"

func (s *Server) agentsPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.adminView(c, caller, page)
	return web.AdminAgents(view), err
}

func (s *Server) agentPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	agent, err := s.Directory.Agent(c.Request.Context(), caller, c.Query("agent"))
	if err != nil {
		return nil, err
	}
	view, err := s.adminView(c, caller, page)
	return web.AdminAgent(view, agent), err
}

func trimmed(c *gin.Context, field string) string { return strings.TrimSpace(c.PostForm(field)) }

func (s *Server) createAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	ctx := c.Request.Context()
	agent := auth.NewAgent{Name: trimmed(c, "name"), Profile: trimmed(c, "profile"), Owner: trimmed(c, "owner")}
	// This comes first, since nothing may fail between making the key and showing it.
	warning, err := s.Directory.OwnerWarning(ctx, agent.Owner)
	if err != nil {
		return "", web.Receipt{}, err
	}
	key, err := s.Directory.AddAgent(ctx, caller, agent)
	return agentsPath, web.Receipt{Message: "This is the key of " + agent.Name + ".", Secret: key, Warning: warning}, err
}

func (s *Server) changeAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	ctx := c.Request.Context()
	change := auth.AgentChange{Profile: new(trimmed(c, "profile")), Owner: new(trimmed(c, "owner"))}
	agent, err := s.Directory.ChangeAgent(ctx, caller, c.Query("agent"), change)
	if err == nil {
		err = s.Admin.ReassessAgent(ctx, agent.Name)
	}
	if err != nil {
		return "", web.Receipt{}, err
	}
	warning, err := s.Directory.OwnerWarning(ctx, agent.Owner)
	return agentsPath, web.Receipt{Message: "Saved the profile and owner of " + agent.Name + ".", Warning: warning}, err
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
		err = s.Admin.ReassessAgent(c.Request.Context(), name)
	}
	return agentsPath, web.Receipt{Message: "Revoked " + name + "."}, err
}
