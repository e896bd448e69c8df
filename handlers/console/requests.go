package console

import (
	"errors"
	"fmt"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

// withRequests adds what every page about people and agents says of second people.
func (s *Server) withRequests(c *gin.Context, caller auth.Caller, page web.FormsPage) (_ web.FormsPage, err error) {
	ctx := c.Request.Context()
	if page.Requests, err = s.Requests.Open(ctx, caller); err != nil {
		return page, err
	}
	inForce, policyErr := s.Store.TrustedPolicy(ctx)
	page.PastSetUp, err = s.Directory.PastSetUp(ctx)
	page.MailsLinks = policyErr == nil && inForce.Notifications.MailChannel() != ""
	return page, errors.Join(policyErr, err)
}

// change makes a change or asks for it. done words the receipt of one that was made at once.
func (s *Server) change(c *gin.Context, caller auth.Caller, change requests.Change, done func(requests.Outcome) web.Receipt) (web.Receipt, error) {
	outcome, err := s.Requests.Make(c.Request.Context(), caller, change)
	switch {
	case err != nil:
		return web.Receipt{}, err
	case outcome.Request != nil:
		return web.Receipt{Message: "This needs a second person, so nothing has changed yet. " + describe.Explanation(outcome.Request)}, nil
	}
	return done(outcome), nil
}

func says(message string) func(requests.Outcome) web.Receipt {
	return func(requests.Outcome) web.Receipt { return web.Receipt{Message: message} }
}

func showsKey(message string) func(requests.Outcome) web.Receipt {
	return func(outcome requests.Outcome) web.Receipt {
		return web.Receipt{Message: message, Secret: outcome.Secret}
	}
}

func (s *Server) showsLink(who string) func(requests.Outcome) web.Receipt {
	return func(outcome requests.Outcome) web.Receipt {
		switch {
		case outcome.Mailed:
			return web.Receipt{Message: "The link goes to " + who + " by mail."}
		case outcome.Secret == "":
			return web.Receipt{Message: "Added " + who + ". They can now use single sign-on."}
		}
		return web.Receipt{
			Message: fmt.Sprintf("Send this link to %s. It works once, for %.0f hours.", who, auth.InvitationLifetime.Hours()),
			Secret:  s.BaseURL + "/invitations/" + outcome.Secret,
		}
	}
}

func (s *Server) collect(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	handover, outcome, err := s.Requests.Collect(c.Request.Context(), caller, c.Param("id"))
	if handover.Secret == models.SecretKey {
		return agentsPath, showsKey("This is the key of " + handover.Subject + ".")(outcome), err
	}
	return "/admin/people", s.showsLink(handover.Subject)(outcome), err
}

// askToConfirm asks, in no one's name, for an account to be confirmed.
func (s *Server) askToConfirm(c *gin.Context, _ auth.Caller, person *models.Person) (web.Receipt, error) {
	request, err := s.Requests.Ask(c.Request.Context(), auth.Caller{}, requests.ConfirmAccount{Email: person.Email}, "")
	if err != nil {
		return web.Receipt{}, err
	}
	return web.Receipt{Message: "The request has been made. " + describe.Explanation(request)}, nil
}

// confirmNewcomer follows the use of a link, which stands whether or not this succeeds. The admin pages name every unconfirmed account.
func (s *Server) confirmNewcomer(c *gin.Context, session string) {
	newcomer, err := s.Directory.Session(c.Request.Context(), session)
	if err == nil && newcomer.Person.Unconfirmed() {
		_, err = s.askToConfirm(c, newcomer, newcomer.Person)
	}
	if err != nil {
		s.Log.Warn("cannot ask for a new account to be confirmed", "error", err)
	}
}

// reseat follows a change in who has signed in, which stands whether or not this succeeds.
func (s *Server) reseat(c *gin.Context) {
	if err := s.Requests.Reseat(c.Request.Context()); err != nil {
		s.Log.Warn("cannot work out who may decide the pending requests", "error", err)
	}
}
