// Package rest is the REST API.
package rest

import (
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"sync"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-yaml"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
)

// Server serves the REST API.
type Server struct{ *serve.Server }

// Route adds the API's routes. All but its description take a bearer credential.
func Route(r gin.IRouter, base *serve.Server) {
	s := &Server{base}
	r.GET("/openapi.json", s.serveOpenAPI)
	r.GET("/v1/openapi.json", s.serveOpenAPI)

	r.POST("/v1/actions", s.rest(serve.Changes, s.submitAction))
	r.GET("/v1/actions", s.rest(serve.Reads, s.listActions))
	r.GET("/v1/actions/:id", s.rest(serve.Reads, s.getAction))
	r.POST("/v1/actions/:id/votes", s.rest(serve.Changes, s.voteOnAction))
	r.POST("/v1/actions/:id/withdraw", s.rest(serve.Changes, s.withdrawVote))
	r.POST("/v1/actions/:id/edit", s.rest(serve.Changes, s.editAction))
	r.POST("/v1/actions/:id/notes", s.rest(serve.Changes, s.addNote))
	r.GET("/v1/actions/:id/notes", s.rest(serve.Reads, s.listNotes))
	r.POST("/v1/actions/:id/start", s.rest(serve.Changes, s.startAction))
	r.POST("/v1/actions/:id/result", s.rest(serve.Stops, s.reportResult))
	r.POST("/v1/actions/:id/cancel", s.rest(serve.Stops, s.cancelAction))
	r.POST("/v1/actions/:id/resolve", s.rest(serve.Changes, s.resolveAction))
	r.POST("/v1/runs", s.rest(serve.Changes, s.openRun))
	r.GET("/v1/runs/:run", s.rest(serve.Reads, s.getRun))
	r.POST("/v1/runs/:run/usage", s.rest(serve.Changes, s.reportUsage))
	r.POST("/v1/runs/:run/stop", s.rest(serve.Stops, s.stopRun))
	r.POST("/v1/runs/:run/grants/:grant/revoke", s.rest(serve.Stops, s.revokeGrant))
	r.POST("/v1/screen", s.rest(serve.Changes, s.screenText))
	r.GET("/v1/tools", s.rest(serve.Reads, s.listTools))
	r.POST("/v1/policy/proposals", s.rest(serve.Changes, s.proposePolicy))
	r.GET("/v1/audit/events", s.rest(serve.Reads, s.listEvents))
}

const (
	defaultPageSize = 50
	maxPageSize     = 200
)

// rest admits the holder of a bearer credential, within their rate for this kind of request.
func (s *Server) rest(kind serve.RequestKind, handle serve.Handler) gin.HandlerFunc {
	return s.Authenticated(func(c *gin.Context, caller auth.Caller) error {
		if err := s.CheckRate(caller, kind); err != nil {
			return err
		}
		return handle(c, caller)
	})
}

// readJSON decodes a body strictly. An unknown field is refused, since a misspelt
// `arguments` or `on_behalf_of` would otherwise be silently dropped.
func readJSON[Body any](c *gin.Context) (body Body, err error) {
	text, err := serve.ReadStrictly(c.Request.Body)
	if err != nil {
		return body, err
	}
	if text.Kind() != jsontext.KindBeginObject {
		return body, api.Problemf(api.ProblemInvalidRequest, "The body must be a JSON object.")
	}
	err = json.Unmarshal(text, &body, json.RejectUnknownMembers(true))
	if mismatch, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(err, json.ErrUnknownName) {
			return body, api.Problemf(api.ProblemInvalidRequest, "The body has an unknown field, %q.", mismatch.JSONPointer.LastToken())
		}
		return body, api.Problemf(api.ProblemInvalidRequest, "%s must be %s.", mismatch.JSONPointer.LastToken(), jsonKind(mismatch.GoType))
	}
	return body, err
}

func jsonKind(wanted reflect.Type) string {
	switch wanted.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}

// readOptionalJSON is readJSON for a request that may have no body.
func readOptionalJSON[Body any](c *gin.Context) (body Body, err error) {
	if c.Request.ContentLength == 0 {
		return body, nil
	}
	return readJSON[Body](c)
}

func reply[Body any](c *gin.Context, status int, body Body) error {
	return serve.WriteJSON(c, status, "application/json", body)
}

func pageSize(c *gin.Context) (int, error) {
	if c.Query("limit") == "" {
		return defaultPageSize, nil
	}
	limit, err := strconv.Atoi(c.Query("limit"))
	if err != nil || limit < 1 {
		return 0, api.Problemf(api.ProblemInvalidParameter, "limit must be a whole number from 1 to %d.", maxPageSize)
	}
	return min(limit, maxPageSize), nil
}

var openAPIJSON = sync.OnceValues(func() ([]byte, error) { return yaml.YAMLToJSON([]byte(api.OpenAPI)) })

// serveOpenAPI answers at both of its addresses, since not every generator follows a redirect.
func (s *Server) serveOpenAPI(c *gin.Context) {
	document, err := openAPIJSON()
	if err != nil {
		s.Fail(c, err)
		return
	}
	c.Data(http.StatusOK, "application/json", document)
}
