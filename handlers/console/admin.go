package console

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

func (s *Server) adminView(c *gin.Context, caller auth.Caller, page web.FormsPage) (view web.AdminView, err error) {
	ctx := c.Request.Context()
	if view.FormsPage, err = s.withRequests(c, caller, page); err != nil {
		return view, err
	}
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
	if view.Alerts, err = s.Checks.Alerts(c.Request.Context(), caller); err != nil {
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
	if caller.ActsAs(models.RoleAdmin) { // An auditor reads this page too.
		if page.Requests, err = s.Requests.Open(c.Request.Context(), caller); err != nil {
			return nil, err
		}
	}
	ctx, view := c.Request.Context(), web.PolicyView{FormsPage: page}
	if view.Publications, err = s.Admin.Publications(ctx, caller); err != nil {
		return nil, err
	}
	if view.Gaps, err = s.Checks.PolicyProblems(ctx, caller); err != nil {
		return nil, err
	}
	if view.PastSetUp, err = s.Directory.PastSetUp(ctx); err != nil {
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

func (s *Server) peoplePage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.adminView(c, caller, page)
	return web.AdminPeople(view), err
}

func (s *Server) personPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	person, err := s.Directory.Person(c.Request.Context(), caller, c.Param("person"))
	if err != nil {
		return nil, err
	}
	if page, err = s.withRequests(c, caller, page); err != nil {
		return nil, err
	}
	passkeys, err := s.Directory.Passkeys(c.Request.Context(), caller, person)
	if err != nil {
		return nil, err
	}
	readiness, err := s.Checks.Readiness(c.Request.Context(), caller)
	return web.AdminPerson(page, readiness, person, passkeys), err
}

// typedAccess reads the roles, and the groups between commas.
func typedAccess(c *gin.Context, email string) requests.Access {
	var roles []models.Role
	for _, role := range c.PostFormArray("role") {
		roles = append(roles, models.Role(role))
	}
	return requests.NewAccess(email, roles, web.CommaList(c.PostForm("groups")))
}

// groupWarning names the typed groups that fill no seat, since a mistyped one leaves its person unable to approve.
func (s *Server) groupWarning(c *gin.Context, caller auth.Caller, groups []string) string {
	readiness, err := s.Checks.Readiness(c.Request.Context(), caller)
	unused := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return slices.Contains(readiness.Groups, strings.ToLower(group)) })
	if err != nil || len(unused) == 0 || len(readiness.Groups) == 0 {
		return "" // The change has been made, and must not be reported as failed.
	}
	return fmt.Sprintf("No rule in the policy names %s. It has seats for %s.", strings.Join(unused, " or "), strings.Join(readiness.Groups, ", "))
}

func (s *Server) invitePerson(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	access := typedAccess(c, c.PostForm("email"))
	receipt, err := s.change(c, caller, requests.Invite{Access: access, WithoutLink: s.Directory.Options().PasswordsOff}, s.showsLink(access.Email))
	receipt.Warning = s.groupWarning(c, caller, access.Groups)
	return "/admin/people", receipt, err
}

// aboutPerson runs a change to the person in the path.
func (s *Server) aboutPerson(change func(*gin.Context, auth.Caller, *models.Person) (web.Receipt, error)) formAction {
	return func(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
		ctx := c.Request.Context()
		person, err := s.Directory.Person(ctx, caller, c.Param("person"))
		if err != nil {
			return "", web.Receipt{}, err
		}
		receipt, err := change(c, caller, person)
		if err != nil {
			return "", web.Receipt{}, err
		}
		s.reseat(c)
		// An admin who has stepped down can no longer see the page that they were on.
		if now, _ := s.Directory.Session(ctx, s.SessionOf(c)); !now.Person.Has(models.RoleAdmin) {
			return "/account", receipt, nil
		}
		return web.PersonPath(person), receipt, nil
	}
}

func (s *Server) setAccess(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	access := typedAccess(c, person.Email)
	warning := s.groupWarning(c, caller, access.Groups)
	receipt, err := s.change(c, caller, requests.SetAccess{Access: access}, says("Saved the roles and groups."))
	receipt.Warning = warning
	return receipt, err
}

func (s *Server) disablePerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	_, err := s.Directory.Disable(c.Request.Context(), caller, person.Email)
	if err == nil {
		err = s.Admin.Recount(c.Request.Context(), person)
	}
	return web.Receipt{Message: "Disabled " + person.Label() + "."}, err
}

func (s *Server) enablePerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	return s.change(c, caller, requests.Enable{Email: person.Email}, says("Enabled "+person.Label()+"."))
}

func (s *Server) resetPerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	return s.change(c, caller, requests.Reset{Email: person.Email}, s.showsLink(person.Label()))
}

func (s *Server) unlinkPerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	return s.change(c, caller, requests.Unlink{Email: person.Email}, says("Unlinked "+person.Label()+"."))
}

func (s *Server) removeTheirPasskey(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	return s.change(c, caller, requests.RemovePasskey{Email: person.Email, PasskeyID: models.Storable(c.PostForm("passkey_id"))}, says("Removed the passkey."))
}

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

func typedAgent(c *gin.Context, name string) requests.Agent {
	return requests.Agent{Name: name, Profile: trimmed(c, "profile"), Owner: auth.NormalizeEmail(c.PostForm("owner"))}
}

// changeOwned is change for a form that names an agent's owner.
func (s *Server) changeOwned(
	c *gin.Context, caller auth.Caller, owner string, change requests.Change, done func(requests.Outcome) web.Receipt,
) (string, web.Receipt, error) {
	// This comes first, since nothing may fail between making a key and showing it.
	warning, err := s.Directory.OwnerWarning(c.Request.Context(), owner)
	if err != nil {
		return "", web.Receipt{}, err
	}
	receipt, err := s.change(c, caller, change, done)
	receipt.Warning = warning
	return agentsPath, receipt, err
}

func (s *Server) createAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	agent := typedAgent(c, trimmed(c, "name"))
	return s.changeOwned(c, caller, agent.Owner, requests.AddAgent{Agent: agent}, showsKey("This is the key of "+agent.Name+"."))
}

func (s *Server) changeAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	agent := typedAgent(c, c.Query("agent"))
	return s.changeOwned(c, caller, agent.Owner, requests.ChangeAgent{Agent: agent}, says("Saved the profile and owner of "+agent.Name+"."))
}

func (s *Server) rotateAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	name := c.PostForm("agent")
	receipt, err := s.change(c, caller, requests.RotateAgent{Name: name}, showsKey("This is the new key of "+name+". The old one no longer works."))
	return agentsPath, receipt, err
}

func (s *Server) revokeAgent(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	name := c.PostForm("agent")
	err := s.Directory.RevokeAgent(c.Request.Context(), caller, name)
	if err == nil {
		err = s.Admin.ReassessAgent(c.Request.Context(), name)
	}
	return agentsPath, web.Receipt{Message: "Revoked " + name + "."}, err
}

const (
	testPatience = 3 * time.Second
	testPoll     = 200 * time.Millisecond
)

func (s *Server) notificationsPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	report, err := s.Checks.Deliveries(c.Request.Context(), caller)
	return web.AdminNotifications(page, report), err
}

func (s *Server) testChannel(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	err := s.Checks.TestChannel(c.Request.Context(), caller, c.PostForm("channel"))
	if err == nil {
		s.awaitTest(c.Request.Context(), caller)
	}
	return "/admin/notifications", web.Receipt{}, err
}

// awaitTest gives a worker a moment, so that the next page usually has the result.
func (s *Server) awaitTest(ctx context.Context, caller auth.Caller) {
	for end := time.Now().Add(testPatience); time.Now().Before(end); time.Sleep(testPoll) {
		if report, err := s.Checks.Deliveries(ctx, caller); err != nil || !web.AwaitsTest(report) {
			return
		}
	}
}
