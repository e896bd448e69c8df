package console

import (
	"context"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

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
		return api.Problemf(api.ProblemInvalidRequest, "Give a reason for the rejection, so that the agent knows what to do instead.")
	}
	_, err := s.Actions.Vote(c.Request.Context(), caller, c.Param("id"), ballot)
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
		s.AwaitStored(c, caller, action, serve.Wait{Length: editWait, Reached: serve.Parked})
	}
	return err
}
