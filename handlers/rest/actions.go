package rest

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
)

func (s *Server) submitAction(c *gin.Context, caller auth.Caller) error {
	w, err := serve.WaitOf(c)
	if err != nil {
		return err
	}
	submission, err := readJSON[api.Submission](c)
	if err != nil {
		return err
	}
	key := c.GetHeader("Idempotency-Key")
	action, created, err := s.Actions.Submit(c.Request.Context(), caller, submission, key)
	if err != nil {
		return withToolResult(err, submission)
	}
	status := http.StatusOK
	if created {
		status = http.StatusCreated
		c.Header("Location", "/v1/actions/"+action.ID)
	}
	// A caller who repeats a key knows that it is asking for the first result. A model that reuses an id does not.
	replayed := !created && key == "" && action.Status.Done()
	return reply(c, status, s.Describe(c.Request.Context(), caller, s.AwaitStored(c, caller, action, w), replayed))
}

// withToolResult adds the model's answer to the refusal of a raw call, if the model can correct it.
func withToolResult(refusal error, submission api.Submission) error {
	problem, isProblem := errors.AsType[*api.Problem](refusal)
	if call, err := toolcall.Parse(submission.ToolCall); isProblem && err == nil {
		answered := *problem
		answered.ToolResult = call.Refusal(problem)
		return &answered
	}
	return refusal
}

func (s *Server) getAction(c *gin.Context, caller auth.Caller) error {
	w, err := serve.WaitOf(c)
	if err != nil {
		return err
	}
	if w.Length == 0 {
		return s.replyWith(c, caller)(s.Store.Get(c.Request.Context(), caller, c.Param("id")))
	}
	return s.replyWith(c, caller)(s.Await(c, caller, c.Param("id"), w))
}

func (s *Server) listActions(c *gin.Context, caller auth.Caller) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	query := inbox.ListQuery{Statuses: statusesOf(c), Run: c.Query("run"), Cursor: c.Query("cursor"), Limit: limit}
	page, err := s.Inbox.List(c.Request.Context(), caller, query)
	if err != nil {
		return err
	}
	described := api.Page[api.Action]{NextCursor: page.NextCursor}
	for _, action := range page.Items {
		described.Items = append(described.Items, describe.Describe(action, s.BaseURL))
	}
	s.Complete(c.Request.Context(), caller, described.Items)
	return reply(c, http.StatusOK, described)
}

// statusesOf reads status=a,b and status=a&status=b alike.
func statusesOf(c *gin.Context) []api.Status {
	var statuses []api.Status
	for status := range strings.SplitSeq(strings.Join(c.QueryArray("status"), ","), ",") {
		if status != "" {
			statuses = append(statuses, api.Status(status))
		}
	}
	return statuses
}

func (s *Server) voteOnAction(c *gin.Context, caller auth.Caller) error {
	ballot, err := readJSON[api.Ballot](c)
	if err != nil {
		return err
	}
	return s.replyWith(c, caller)(s.Actions.Vote(c.Request.Context(), caller, c.Param("id"), ballot))
}

func (s *Server) withdrawVote(c *gin.Context, caller auth.Caller) error {
	return s.replyWith(c, caller)(s.Actions.Withdraw(c.Request.Context(), caller, c.Param("id")))
}

func (s *Server) editAction(c *gin.Context, caller auth.Caller) error {
	w, err := serve.WaitOf(c)
	if err != nil {
		return err
	}
	edit, err := readJSON[api.Edit](c)
	if err != nil {
		return err
	}
	action, err := s.Actions.Edit(c.Request.Context(), caller, c.Param("id"), edit)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, s.Describe(c.Request.Context(), caller, s.AwaitStored(c, caller, action, w), false))
}

func (s *Server) startAction(c *gin.Context, caller auth.Caller) error {
	release, err := s.HoldWaiter(caller)
	if err != nil {
		return err
	}
	defer release()
	// The rest of the request's time is for undoing it, if no worker has come.
	patience, cancel := context.WithTimeout(c.Request.Context(), s.Limits.Work*2/3)
	defer cancel()
	defer context.AfterFunc(s.Stopping, cancel)()
	return s.replyWith(c, caller)(s.Actions.Start(c.Request.Context(), caller, c.Param("id"), patience.Done()))
}

func (s *Server) reportResult(c *gin.Context, caller auth.Caller) error {
	result, err := readJSON[api.Result](c)
	if err != nil {
		return err
	}
	return s.replyWith(c, caller)(s.Actions.Report(c.Request.Context(), caller, c.Param("id"), result))
}

func (s *Server) cancelAction(c *gin.Context, caller auth.Caller) error {
	return s.replyWith(c, caller)(s.Actions.Cancel(c.Request.Context(), caller, c.Param("id")))
}

func (s *Server) resolveAction(c *gin.Context, caller auth.Caller) error {
	resolution, err := readJSON[api.Resolution](c)
	if err != nil {
		return err
	}
	return s.replyWith(c, caller)(s.Actions.Resolve(c.Request.Context(), caller, c.Param("id"), resolution))
}

// replyWith returns a function that takes an operation's two results as they come.
func (s *Server) replyWith(c *gin.Context, caller auth.Caller) func(*models.Action, error) error {
	return func(action *models.Action, err error) error {
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, s.Describe(c.Request.Context(), caller, action, false))
	}
}
