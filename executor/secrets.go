package executor

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/twokey/twokey/policy/calls"
)

// MissingSecrets returns those of the names that are unset or empty here.
func (e *Executor) MissingSecrets(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		value, _ := e.config.Secret(name)
		return value != ""
	})
}

// secrets fills in one request's secrets, and remembers which it used.
type secrets struct {
	lookup func(name string) (string, bool)
	used   map[string]string
}

func (e *Executor) newSecrets() *secrets {
	return &secrets{lookup: e.config.Secret, used: map[string]string{}}
}

func (s *secrets) resolve(text calls.Text, isURL bool) (string, error) {
	var resolved strings.Builder
	for _, part := range text {
		resolved.WriteString(part.Literal)
		if part.Secret == "" {
			continue
		}
		value, _ := s.lookup(part.Secret)
		if value == "" {
			return "", setupError(fmt.Sprintf("the worker's environment lacks %s", part.Secret))
		}
		s.used[part.Secret] = value
		if isURL && strings.Contains(resolved.String(), "?") {
			value = url.QueryEscape(value)
		}
		resolved.WriteString(value)
	}
	return resolved.String(), nil
}
