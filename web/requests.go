package web

import (
	"cmp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/models"
)

// origin names whose an action is: its agent, or the admin who asked for a request.
func origin(a *models.Action) string {
	if a.IsRequest() {
		return cmp.Or(a.OnBehalfOf, a.Agent)
	}
	return a.Agent
}

func requestState(a *models.Action) string {
	if a.Status == api.StatusSucceeded {
		return "Approved. Its " + string(a.Terms.Handover.Secret) + " is made when you collect it, and is shown once."
	}
	if a.OnBehalfOf == "" {
		return describe.Explanation(a)
	}
	return "Asked for by " + a.OnBehalfOf + ". " + describe.Explanation(a)
}

// linkNote says what becomes of an invitation or a reset link.
func (p FormsPage) linkNote() string {
	if p.MailsLinks {
		return "The link goes to them by mail."
	}
	return "Mail is not set up, so you get the link to pass on."
}

// askOr is the label of a button that makes a request, once set-up is over.
func (p FormsPage) askOr(atOnce string) string {
	if p.PastSetUp {
		return "Ask for approval"
	}
	return atOnce
}

// readsComment says who reads the reason for a rejection.
func (v CardView) readsComment() string {
	if v.Action.IsRequest() {
		return "Whoever asked will read it"
	}
	return "The agent will read it"
}
