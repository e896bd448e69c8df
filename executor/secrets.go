package executor

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy"
)

// minRedacted spares values such as a port or a version, which would match harmless text all over an answer.
const minRedacted = 6

// secrets fills in one request's secrets, and remembers which it used.
type secrets struct {
	lookup func(name string) (string, bool)
	used   map[string]string
}

func (s *secrets) resolve(text policy.Text, isURL bool) (string, error) {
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

// redact replaces each secret that a server echoes, plainly or escaped, with its ${NAME}.
func (s *secrets) redact(answer []byte) []byte {
	// Longest first, in case one secret holds another; and in a fixed order, since targets are digested.
	names := slices.SortedFunc(maps.Keys(s.used), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(s.used[b]), len(s.used[a])), cmp.Compare(a, b))
	})
	for _, name := range names {
		value := s.used[name]
		if len(value) < minRedacted {
			continue
		}
		quoted := canon.Marshal(value)
		inJSON := string(quoted[1 : len(quoted)-1])
		htmlSafe := strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "&", `\u0026`).Replace(inJSON)
		for _, form := range []string{value, inJSON, htmlSafe, strings.ReplaceAll(inJSON, "/", `\/`), url.QueryEscape(value)} {
			answer = bytes.ReplaceAll(answer, []byte(form), []byte("${"+name+"}"))
		}
	}
	return answer
}
