package console

import (
	"errors"
	"fmt"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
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

// confirmLink asks for a second person if that is why a link was refused, and says so. It returns any other error as it is.
func (s *Server) confirmLink(c *gin.Context, refusal error) error {
	unconfirmed, ok := errors.AsType[*auth.UnconfirmedError](refusal)
	if !ok {
		return refusal
	}
	if _, err := s.Requests.AskToConfirm(c.Request.Context(), unconfirmed); api.ProblemCodeOf(err) != "" {
		return api.Problemf(api.ProblemForbidden, "%v No one can do so now, so ask for a new link. `twokey user invite EMAIL` prints one on the server.", refusal)
	} else if err != nil {
		return err
	}
	return api.Problemf(api.ProblemForbidden, "%v The request is in their inbox. Open this link again once they have approved it.", refusal)
}

// reseat follows a change in who has signed in, which stands whether or not this succeeds.
func (s *Server) reseat(c *gin.Context) {
	if err := s.Requests.Reseat(c.Request.Context()); err != nil {
		s.Log.Warn("cannot work out who may decide the pending requests", "error", err)
	}
}
