package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/web"
)

var statuses = map[api.ProblemCode]int{
	api.ProblemInvalidJSON:         http.StatusBadRequest,
	api.ProblemInvalidParameter:    http.StatusBadRequest,
	api.ProblemUnauthenticated:     http.StatusUnauthorized,
	api.ProblemForbidden:           http.StatusForbidden,
	api.ProblemTokensNotAllowed:    http.StatusForbidden,
	api.ProblemNotEligible:         http.StatusForbidden,
	api.ProblemSelfApproval:        http.StatusForbidden,
	api.ProblemNoOpenSeat:          http.StatusForbidden,
	api.ProblemPasskeyRequired:     http.StatusForbidden,
	api.ProblemSignInTooOld:        http.StatusForbidden,
	api.ProblemNotFound:            http.StatusNotFound,
	api.ProblemMethodNotAllowed:    http.StatusMethodNotAllowed,
	api.ProblemAlreadyExists:       http.StatusConflict,
	api.ProblemIdempotencyConflict: http.StatusConflict,
	api.ProblemNotPending:          http.StatusConflict,
	api.ProblemDigestMismatch:      http.StatusConflict,
	api.ProblemNotCancellable:      http.StatusConflict,
	api.ProblemNotApproved:         http.StatusConflict,
	api.ProblemNotRunByAgent:       http.StatusConflict,
	api.ProblemNotReady:            http.StatusConflict,
	api.ProblemAlreadyStarted:      http.StatusConflict,
	api.ProblemNotStarted:          http.StatusConflict,
	api.ProblemAlreadyEnded:        http.StatusConflict,
	api.ProblemNotEditable:         http.StatusUnprocessableEntity,
	api.ProblemNotUnknown:          http.StatusConflict,
	api.ProblemCallUnderWay:        http.StatusConflict,
	api.ProblemLogChanged:          http.StatusConflict,
	api.ProblemNoOpenQuestion:      http.StatusConflict,
	api.ProblemTooManyNotes:        http.StatusConflict,
	api.ProblemLinkExpired:         http.StatusGone,
	api.ProblemTooLarge:            http.StatusRequestEntityTooLarge,
	api.ProblemInvalidRequest:      http.StatusUnprocessableEntity,
	api.ProblemInvalidArguments:    http.StatusUnprocessableEntity,
	api.ProblemTooDeep:             http.StatusUnprocessableEntity,
	api.ProblemNotGrantable:        http.StatusUnprocessableEntity,
	api.ProblemWidensProfile:       http.StatusUnprocessableEntity,
	api.ProblemTooManyRuns:         http.StatusTooManyRequests,
	api.ProblemTooManyOpen:         http.StatusTooManyRequests,
	api.ProblemTooManyRequests:     http.StatusTooManyRequests,
	api.ProblemTooManyWaiters:      http.StatusTooManyRequests,
	api.ProblemTooManyBodies:       http.StatusTooManyRequests,
	api.ProblemTooManySockets:      http.StatusTooManyRequests,
	api.ProblemBodyTooSlow:         http.StatusRequestTimeout,
	api.ProblemThrottled:           http.StatusTooManyRequests,
	api.ProblemUnavailable:         http.StatusServiceUnavailable,
}

// Classify is the one place where errors become statuses. What is not meant for the caller is logged and not shown.
func (s *Server) Classify(ctx context.Context, route string, err error) api.Problem {
	known, isKnown := errors.AsType[*api.Problem](err)
	switch {
	case isKnown:
	case models.Unavailable(err), errors.Is(err, store.ErrPolicyTampered), ctx.Err() != nil:
		known = api.Problemf(api.ProblemUnavailable, "Twokey cannot use its database just now. Try again shortly.").After(2 * time.Second)
	default:
		known = api.Problemf(api.ProblemInternal, "Something went wrong inside Twokey. Its log has the cause.")
	}
	if !isKnown && !errors.Is(ctx.Err(), context.Canceled) {
		s.Log.Error("a request failed", "route", route, "error", err)
	}

	problem := *known
	problem.Status = cmp.Or(statuses[problem.Code], http.StatusInternalServerError)
	problem.Type, problem.Title = "about:blank", http.StatusText(problem.Status)
	return problem
}

// ProblemOf classifies an error, and sets the headers that go with it.
func (s *Server) ProblemOf(c *gin.Context, err error) api.Problem {
	// The route's pattern, since a path can hold a secret.
	problem := s.Classify(c.Request.Context(), c.Request.Method+" "+c.FullPath(), err)
	switch {
	case problem.RetryAfter > 0:
		c.Header("Retry-After", strconv.Itoa(int(math.Ceil(problem.RetryAfter.Seconds()))))
	case problem.Code == api.ProblemUnauthenticated && IsAPI(c) && c.Writer.Header().Get("WWW-Authenticate") == "":
		c.Header("WWW-Authenticate", "Bearer")
	}
	return problem
}

// Fail ends the request with an error: a problem document for the API, and a page for the console.
func (s *Server) Fail(c *gin.Context, err error) {
	defer c.Abort()
	problem := s.ProblemOf(c, err)
	if c.Writer.Written() {
		return
	}
	if body, ok := c.Request.Body.(*meteredBody); ok && problem.RetryAfter > 0 {
		body.discard()
	}
	if IsAPI(c) {
		err = WriteJSON(c, problem.Status, "application/problem+json", problem)
	} else {
		err = Render(c, problem.Status, web.Failure(problem))
	}
	if err != nil {
		c.Status(problem.Status)
	}
}

// IsAPI reports whether a request is answered with JSON, and not with a page.
func IsAPI(c *gin.Context) bool {
	return strings.HasPrefix(c.Request.URL.Path, "/v1/") || c.Request.URL.Path == MCPPath
}

// Render sends a page whole or not at all: half a card must never look like a card.
func Render(c *gin.Context, status int, page templ.Component) error {
	var html bytes.Buffer
	if err := page.Render(c.Request.Context(), &html); err != nil {
		return err
	}
	c.Data(status, "text/html; charset=utf-8", html.Bytes())
	return nil
}

// ReadStrictly reads a body that must be sound JSON.
func ReadStrictly(body io.Reader) (jsontext.Value, error) {
	text, err := io.ReadAll(body)
	if api.ProblemCodeOf(err) != "" {
		return nil, err
	}
	if err == nil {
		err = canon.Check(text, 2+canon.MaxDepth) // Arguments lie up to two levels down, and are checked again by themselves.
	}
	switch {
	case errors.Is(err, canon.ErrTooDeep):
		return nil, api.Problemf(api.ProblemTooDeep, "The body's %v.", err)
	case err != nil:
		return nil, api.Problemf(api.ProblemInvalidJSON, "The body is not valid JSON: %v.", err)
	}
	return text, nil
}

// WriteJSON sends a body as JSON.
func WriteJSON[Body any](c *gin.Context, status int, contentType string, body Body) error {
	text, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		c.Data(status, contentType, append(text, '\n'))
	}
	return err
}
