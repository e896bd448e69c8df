package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

func (s *Server) peoplePage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.adminView(c, caller, page)
	return web.AdminPeople(view), err
}

func (s *Server) personPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	person, err := s.Directory.Person(c.Request.Context(), caller, c.Param("person"))
	if err != nil {
		return nil, err
	}
	readiness, err := s.Checks.Readiness(c.Request.Context(), caller)
	return web.AdminPerson(page, readiness, person), err
}

// typedAccess reads the roles, and the groups between commas.
func typedAccess(c *gin.Context) (roles []models.Role, groups []string) {
	for _, role := range c.PostFormArray("role") {
		roles = append(roles, models.Role(role))
	}
	return roles, web.CommaList(c.PostForm("groups"))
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
	account := auth.NewPerson{Email: c.PostForm("email")}
	account.Roles, account.Groups = typedAccess(c)
	invitation, err := s.Directory.AddPerson(c.Request.Context(), caller, account)
	receipt := s.invitationReceipt(auth.NormalizeEmail(account.Email), invitation)
	receipt.Warning = s.groupWarning(c, caller, account.Groups)
	return "/admin/people", receipt, err
}

func (s *Server) invitationReceipt(who, invitation string) web.Receipt {
	if invitation == "" {
		return web.Receipt{Message: "Added " + who + ". They can now use single sign-on."}
	}
	return web.Receipt{
		Message: fmt.Sprintf("Send this link to %s. It works once, for %.0f hours.", who, auth.InvitationLifetime.Hours()),
		Secret:  s.BaseURL + "/invitations/" + invitation,
	}
}

// aboutPerson runs a change to the person in the path, and then has their votes counted again.
func (s *Server) aboutPerson(change func(*gin.Context, auth.Caller, *models.Person) (web.Receipt, error)) formAction {
	return func(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
		ctx := c.Request.Context()
		person, err := s.Directory.Person(ctx, caller, c.Param("person"))
		if err != nil {
			return "", web.Receipt{}, err
		}
		receipt, err := change(c, caller, person)
		if err == nil {
			err = s.Admin.Recount(ctx, person)
		}
		if err != nil {
			return "", web.Receipt{}, err
		}
		// An admin who has stepped down can no longer see the page that they were on.
		if now, _ := s.Directory.Session(ctx, s.SessionOf(c)); !now.Person.Has(models.RoleAdmin) {
			return "/account", receipt, nil
		}
		return web.PersonPath(person), receipt, nil
	}
}

func (s *Server) setAccess(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	roles, groups := typedAccess(c)
	receipt := web.Receipt{Message: "Saved the roles and groups.", Warning: s.groupWarning(c, caller, groups)}
	return receipt, s.Directory.SetAccess(c.Request.Context(), caller, person.Email, roles, groups)
}

func (s *Server) disablePerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	_, err := s.Directory.Disable(c.Request.Context(), caller, person.Email)
	return web.Receipt{Message: "Disabled " + person.Label() + "."}, err
}

func (s *Server) enablePerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	_, err := s.Directory.Enable(c.Request.Context(), caller, person.Email)
	return web.Receipt{Message: "Enabled " + person.Label() + "."}, err
}

func (s *Server) resetPerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	invitation, err := s.Directory.Reset(c.Request.Context(), caller, person.Email)
	return s.invitationReceipt(person.Label(), invitation), err
}

func (s *Server) unlinkPerson(c *gin.Context, caller auth.Caller, person *models.Person) (web.Receipt, error) {
	return web.Receipt{Message: "Unlinked " + person.Label() + "."}, s.Directory.Unlink(c.Request.Context(), caller, person.Email)
}
