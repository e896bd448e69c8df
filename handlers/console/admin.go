package console

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

func (s *Server) adminView(c *gin.Context, caller auth.Caller, page web.FormsPage) (view web.AdminView, err error) {
	ctx := c.Request.Context()
	view.FormsPage = page
	if view.Readiness, err = s.Checks.Readiness(ctx, caller); err != nil {
		return view, err
	}
	if view.People, err = s.Directory.People(ctx, caller); err != nil {
		return view, err
	}
	view.Agents, err = s.Directory.Agents(ctx, caller)
	return view, err
}

func (s *Server) overviewPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.adminView(c, caller, page)
	if err != nil {
		return nil, err
	}
	held := make([][]*models.Action, len(page.Pauses))
	for i, pause := range page.Pauses {
		if held[i], err = s.Admin.HeldBy(c.Request.Context(), caller, pause.Scope, pause.Name); err != nil {
			return nil, err
		}
	}
	steps, err := s.Checks.FirstSteps(c.Request.Context(), caller)
	return web.AdminOverview(view, steps, held), err
}

// pausedThing reads "everything", "agent:NAME" or "tool:NAME".
func pausedThing(c *gin.Context) (models.PauseScope, string) {
	scope, name, _ := strings.Cut(c.PostForm("what"), ":")
	return models.PauseScope(scope), name
}

func (s *Server) pause(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	scope, name := pausedThing(c)
	err := s.Admin.Pause(c.Request.Context(), caller, scope, name, c.PostForm("reason"))
	return "/admin", web.Receipt{Message: "Paused. Calls that were already under way will finish."}, err
}

func (s *Server) resume(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	scope, name := pausedThing(c)
	ticked, all := c.PostFormArray("cancel"), c.PostForm("cancel_all") != ""
	resumption := admin.Resumption{Scope: scope, Name: name, Cancel: func(a *models.Action) bool { return all || slices.Contains(ticked, a.ID) }}
	if text, listed := c.GetPostForm("shown"); listed {
		shown, _ := strconv.ParseInt(text, 10, 64) // What is no number stands for an empty list.
		resumption.Shown = new(models.Instant(shown))
	}
	cancelled, err := s.Admin.Resume(c.Request.Context(), caller, resumption)
	message := "Resumed. Agents must submit again what the pause denied."
	if cancelled > 0 {
		message = fmt.Sprintf("Resumed, after cancelling %d of the held actions. Agents must submit again what the pause denied.", cancelled)
	}
	return "/admin", web.Receipt{Message: message}, err
}

func (s *Server) policyPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (_ templ.Component, err error) {
	ctx, view := c.Request.Context(), web.PolicyView{FormsPage: page}
	if view.Publications, err = s.Admin.Publications(ctx, caller); err != nil {
		return nil, err
	}
	if view.Gaps, err = s.Checks.PolicyProblems(ctx, caller); err != nil {
		return nil, err
	}
	version := c.Param("version")
	if version == "" && len(view.Publications) > 0 {
		version = view.Publications[0].Version
	}
	if version != "" {
		view.Shown, err = s.Admin.PolicyVersion(ctx, caller, version)
	}
	return web.AdminPolicy(view), err
}
