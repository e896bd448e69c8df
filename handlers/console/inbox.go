package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/models"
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
	if view.Queue, view.Rows, err = s.pageWith(ctx, caller, view.Queue, id); err != nil {
		return err
	}
	if view.Choices, err = s.Inbox.Choices(ctx, caller, view.Queue.Tab); err != nil {
		return err
	}
	if len(view.Rows.Items) == 0 {
		if view.FirstSteps, err = s.StepsToShow(ctx, caller); err != nil {
			return err
		}
	}
	if view.Chosen {
		view.Page.URL, _ = url.Parse(view.Queue.CardURL(id)) // A refused form's own address is no page to return to.
	} else if len(view.Rows.Items) > 0 {
		id = view.Rows.Items[0].ID
	}
	if id != "" {
		card, err := s.Inbox.Card(ctx, caller, id)
		if err != nil {
			return err
		}
		view.Card = &web.CardView{Card: card, Queue: view.Queue, Refusal: refusal}
	}
	return serve.Render(c, status, web.Inbox(view))
}

// setUpLasts is how long the inbox trusts that a deployment which was set up still is. The admin's overview always looks.
const setUpLasts = time.Minute

// StepsToShow returns the first steps if they explain the caller's empty inbox, and otherwise nil.
func (s *Server) StepsToShow(ctx context.Context, caller auth.Caller) (*health.FirstSteps, error) {
	if at := s.foundSetUp.Load(); at != nil && time.Since(*at) < setUpLasts {
		return nil, nil
	}
	steps, err := s.Checks.FirstSteps(ctx, caller)
	switch {
	case err != nil:
		return nil, err
	case steps.Done():
		s.foundSetUp.Store(new(time.Now()))
		return nil, nil
	case steps.HasPolicy && steps.HasReviewer && steps.HasAgent && !caller.Person.Has(models.RoleAdmin):
		return nil, nil
	}
	return &steps, nil
}

// pageWith returns the queue's page, or the one that starts with an action if that is further on, so that a card has its row.
func (s *Server) pageWith(ctx context.Context, caller auth.Caller, queue web.Queue, id string) (web.Queue, api.Page[inbox.Row], error) {
	lists := func(page api.Page[inbox.Row]) bool {
		return slices.ContainsFunc(page.Items, func(row inbox.Row) bool { return row.ID == id })
	}
	page, err := s.Inbox.Inbox(ctx, caller, queue.Query)
	if err != nil || id == "" || lists(page) || (page.NextCursor == nil && queue.Cursor == "") {
		return queue, page, err
	}
	action, err := s.Store.Get(ctx, caller, id)
	if err != nil {
		return queue, page, err
	}
	for _, other := range []web.Queue{queue.At(""), queue.At(inbox.CursorBefore(action))} {
		if otherPage, err := s.Inbox.Inbox(ctx, caller, other.Query); err != nil || lists(otherPage) {
			return other, otherPage, err
		}
	}
	return queue, page, nil
}

// showNext leads from a card to the next in its queue, or to the queue if that has no other.
func (s *Server) showNext(c *gin.Context, caller auth.Caller) error {
	queue := web.QueueOf(c.Request.URL.Query(), caller.Person)
	next, err := s.Inbox.Following(c.Request.Context(), caller, queue.Query, c.Param("id"))
	switch {
	case err != nil:
		return err
	case next == nil:
		return redirect(c, queue.At("").URL())
	}
	return redirect(c, queue.CardURL(next.ID))
}

// editWait is how long an edit waits for its revision to be checked.
const editWait = 3 * time.Second

// decide runs a card's form. It then shows the same card, so that a double click cannot land on another action.
// Only the page's script goes on to the next, after a decision that was made with keys.
func (s *Server) decide(act serve.Handler) gin.HandlerFunc {
	return s.SignedIn(func(c *gin.Context, caller auth.Caller) error {
		err := act(c, caller)
		if err == nil {
			return redirect(c, web.QueueOf(c.Request.URL.Query(), caller.Person).CardURL(c.Param("id")))
		}
		if api.ProblemCodeOf(err) == "" {
			return err
		}
		problem := s.ProblemOf(c, err)
		return s.renderInbox(c, caller, problem.Status, web.Refusal{Reason: problem.Detail, Form: c.Request.PostForm})
	})
}

func (s *Server) vote(c *gin.Context, caller auth.Caller) error {
	ballot := api.Ballot{
		Vote: api.Vote(c.PostForm("vote")), ReviewDigest: c.PostForm("review_digest"),
		Comment: sentences(c.PostForm("preset"), strings.TrimSpace(formText(c, "comment"))),
		Grant:   api.GrantScope(c.PostForm("grant")),
	}
	if ballot.Vote == api.Reject && ballot.Comment == "" {
		return api.Problemf(api.ProblemInvalidRequest, "Give a reason for the rejection, so that whoever asked knows what to do instead.")
	}
	var err error
	if caller.Signature, err = s.signatureOf(c); err != nil {
		return err
	}
	_, err = s.Actions.Vote(c.Request.Context(), caller, c.Param("id"), ballot)
	return err
}

// sentences joins a preset reason and a comment, either of which may be empty.
func sentences(preset, comment string) string {
	if last, _ := utf8.DecodeLastRuneInString(preset); preset != "" && comment != "" && !unicode.IsPunct(last) {
		preset += "."
	}
	return strings.TrimSpace(preset + " " + comment)
}

// fieldless serves a form that names only its action.
func fieldless(operation func(context.Context, auth.Caller, string) (*models.Action, error)) serve.Handler {
	return func(c *gin.Context, caller auth.Caller) error {
		_, err := operation(c.Request.Context(), caller, c.Param("id"))
		return err
	}
}

func (s *Server) resolve(c *gin.Context, caller auth.Caller) error {
	resolution := api.Resolution{Outcome: api.Status(c.PostForm("outcome")), Comment: formText(c, "comment")}
	_, err := s.Actions.Resolve(c.Request.Context(), caller, c.Param("id"), resolution)
	return err
}

func (s *Server) addNote(c *gin.Context, caller auth.Caller) error {
	note := api.NewNote{Text: formText(c, "text"), ToAgent: c.PostForm("to_agent") == "true"}
	_, err := s.Actions.AddNote(c.Request.Context(), caller, c.Param("id"), note, "")
	return err
}

func (s *Server) edit(c *gin.Context, caller auth.Caller) error {
	action, err := s.Store.Get(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	arguments, err := web.EditedArguments(c.Request.PostForm, action)
	if err != nil {
		return err
	}
	edit := api.Edit{Arguments: arguments, ReviewDigest: c.PostForm("review_digest"), Comment: formText(c, "comment")}
	action, err = s.Actions.Edit(c.Request.Context(), caller, c.Param("id"), edit)
	if err == nil {
		// Without scripts, the page that follows is all that the editor gets, so let it have the new revision.
		s.AwaitStored(c, caller, action, serve.Wait{Length: editWait, Goal: store.Goal{Status: serve.Parked}})
	}
	return err
}

const stepsPerPage = 50

func (s *Server) runPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	view, err := s.RunView(c.Request.Context(), caller, c.Param("run"), page)
	return web.Run(view), err
}

// RunView reads what a run's page shows.
func (s *Server) RunView(ctx context.Context, caller auth.Caller, id string, page web.FormsPage) (view web.RunView, err error) {
	view.Page = page
	if view.RunView, err = s.Runs.GetRun(ctx, caller, id); err != nil {
		return view, err
	}
	view.Steps, err = s.Inbox.List(ctx, caller, inbox.ListQuery{Run: view.ID, Cursor: page.URL.Query().Get("cursor"), Limit: stepsPerPage})
	return view, err
}

func (s *Server) stopFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Runs.StopRun(c.Request.Context(), caller, c.Param("run"), api.Stop{Reason: formText(c, "reason")})
	return web.RunPath(c.Param("run")), web.Receipt{}, err
}

func (s *Server) revokeFromRunPage(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	_, err := s.Runs.RevokeGrant(c.Request.Context(), caller, c.Param("run"), c.Param("grant"))
	return web.RunPath(c.Param("run")), web.Receipt{Message: "The grant is revoked. No call starts on it from now on."}, err
}

func (s *Server) stopFromCard(c *gin.Context, caller auth.Caller) error {
	action, err := s.Store.Get(c.Request.Context(), caller, c.Param("id"))
	if err != nil {
		return err
	}
	_, err = s.Runs.StopRun(c.Request.Context(), caller, action.RunID, api.Stop{Reason: formText(c, "reason")})
	return err
}
