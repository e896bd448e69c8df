package handlers

import (
	"net/http"
	"net/url"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/web"
)

func (s *Server) showInbox(c *gin.Context, caller auth.Caller) error {
	return s.renderInbox(c, caller, http.StatusOK, web.Refusal{})
}

// renderInbox shows a queue beside the card that the path names, or else that of its first row.
func (s *Server) renderInbox(c *gin.Context, caller auth.Caller, status int, refusal web.Refusal) (err error) {
	ctx, id := c.Request.Context(), c.Param("id")
	view := web.InboxView{Queue: web.QueueOf(c.Request.URL.Query(), caller.Person), Chosen: id != ""}
	if view.Page, err = s.Page(c, caller); err != nil {
		return err
	}
	if view.Rows, err = s.Actions.Inbox(ctx, caller, view.Queue.InboxQuery); err != nil {
		return err
	}
	if view.Choices, err = s.Actions.Choices(ctx, caller, view.Queue.Tab); err != nil {
		return err
	}
	if len(view.Rows.Items) == 0 {
		steps, err := s.Actions.FirstSteps(ctx, caller)
		if err != nil {
			return err
		}
		view.FirstSteps = web.StepsToShow(steps, caller.Person)
	}
	if view.Chosen {
		view.Page.URL, _ = url.Parse(view.Queue.CardURL(id)) // A refused form's own address is no page to return to.
	} else if len(view.Rows.Items) > 0 {
		id = view.Rows.Items[0].ID
	}
	if id != "" {
		card, err := s.Actions.Card(ctx, caller, id)
		if err != nil {
			return err
		}
		view.Card = &web.CardView{Card: card, Queue: view.Queue, Refusal: refusal}
	}
	return Render(c, status, web.Inbox(view))
}
