package serve

import (
	"errors"
	"io"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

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
