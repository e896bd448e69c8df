package handlers

import (
	"errors"
	"io"
	"reflect"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
)

const (
	defaultPageSize = 50
	maxPageSize     = 200
)

// Handler serves a request from a known caller. An error that it returns becomes the response.
type Handler func(c *gin.Context, caller auth.Caller) error

// rest admits the holder of a bearer credential, within their rate for this kind of request.
func (s *Server) rest(kind requestKind, handle Handler) gin.HandlerFunc {
	return s.authenticated(func(c *gin.Context, caller auth.Caller) error {
		if err := s.checkRate(caller, kind); err != nil {
			return err
		}
		return handle(c, caller)
	})
}

// authenticated is rest for a handler that checks the rate itself.
func (s *Server) authenticated(handle Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		scheme, credential, _ := strings.Cut(c.GetHeader("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			s.fail(c, api.Problemf(api.ProblemUnauthenticated, "Send Authorization: Bearer with an agent's key or a person's token."))
			return
		}
		caller, err := s.Directory.Bearer(c.Request.Context(), strings.TrimSpace(credential))
		if err == nil {
			if body, ok := c.Request.Body.(*meteredBody); ok {
				body.sender = caller.Actor()
			}
			err = handle(c, caller)
		}
		if err != nil {
			s.fail(c, err)
		}
	}
}

// readJSON decodes a body strictly. An unknown field is refused, since a misspelt
// `arguments` or `on_behalf_of` would otherwise be silently dropped.
func readJSON[Body any](c *gin.Context) (body Body, err error) {
	text, err := readObject(c.Request.Body)
	if err != nil {
		return body, err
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

func readObject(body io.Reader) ([]byte, error) {
	text, err := readStrictly(body)
	if err == nil && text.Kind() != jsontext.KindBeginObject {
		return nil, api.Problemf(api.ProblemInvalidRequest, "The body must be a JSON object.")
	}
	return text, err
}

func readStrictly(body io.Reader) (jsontext.Value, error) {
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

func jsonKind(wanted reflect.Type) string {
	switch wanted.Kind() {
	case reflect.String:
		return "a string"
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
	return writeJSON(c, status, "application/json", body)
}

func writeJSON[Body any](c *gin.Context, status int, contentType string, body Body) error {
	text, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		c.Data(status, contentType, append(text, '\n'))
	}
	return err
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
