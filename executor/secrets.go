package executor

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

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

// resolver is resolve for many texts. It keeps the first error.
func (s *secrets) resolver(first *error) func(calls.Text) string {
	return func(text calls.Text) string {
		value, err := s.resolve(text, false)
		*first = cmp.Or(*first, err)
		return value
	}
}

// minRedacted spares values such as a port or a version, which would match harmless text all over an answer.
const minRedacted = 6

// shortEscapes are the spellings in JSON and in queries that are not a character's number.
var shortEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '/': `\/`, '\t': `\t`, '\n': `\n`, '\r': `\r`, ' ': "+"}

// redact replaces each secret that a server echoes with its ${NAME}.
// An answer that was cut also loses an ending that could be the start of a secret.
func redact(answer []byte, cut bool, secrets map[string]string) []byte {
	// Most strings of a structured result are too short to hold any, however it is spelt.
	mayHold := cut
	for _, value := range secrets {
		mayHold = mayHold || (len(value) >= minRedacted && len(value) <= len(answer))
	}
	if !mayHold {
		return answer
	}
	// Longest first, in case one secret holds another; and in a fixed order, since targets are digested.
	names := slices.SortedFunc(maps.Keys(secrets), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(secrets[b]), len(secrets[a])), cmp.Compare(a, b))
	})
	for _, name := range names {
		if value := secrets[name]; len(value) >= minRedacted {
			answer = echoOf(value).replace(answer, cut, "${"+name+"}")
		}
	}
	return answer
}

// echo lists the spellings of each character of a secret. Encoders differ in which
// characters they escape, so no list of whole-string forms would catch them all.
type echo [][]string

// asciiSpellings spares working them out for every answer.
var asciiSpellings = func() (table [utf8.RuneSelf][]string) {
	for r := range rune(utf8.RuneSelf) {
		table[r] = spellingsOf(r, string(r))
	}
	return table
}()

func echoOf(secret string) echo {
	e := make(echo, 0, len(secret))
	for secret != "" {
		r, size := utf8.DecodeRuneInString(secret)
		if r < utf8.RuneSelf {
			e = append(e, asciiSpellings[r])
		} else {
			e = append(e, spellingsOf(r, secret[:size]))
		}
		secret = secret[size:]
	}
	return e
}

// spellingsOf takes the character's bytes too, since they may be no UTF-8.
func spellingsOf(r rune, raw string) (spellings []string) {
	if short, ok := shortEscapes[r]; ok {
		spellings = append(spellings, short)
	}
	var inJSON, inURL string
	for _, unit := range utf16.AppendRune(nil, r) {
		inJSON += fmt.Sprintf(`\u%04X`, unit)
	}
	for _, b := range []byte(raw) {
		inURL += fmt.Sprintf("%%%02X", b)
	}
	return slices.Compact(append(spellings, inJSON, strings.ToLower(inJSON), inURL, strings.ToLower(inURL), raw))
}

func (e echo) replace(text []byte, cut bool, placeholder string) []byte {
	var starts [256]bool
	for _, spelling := range e[0] {
		starts[spelling[0]] = true
	}
	clean := make([]byte, 0, len(text))
	for len(text) > 0 {
		if starts[text[0]] {
			rest, whole, begun := e.match(text)
			if whole {
				clean, text = append(clean, placeholder...), rest
				continue
			}
			if begun && cut {
				break
			}
		}
		clean, text = append(clean, text[0]), text[1:]
	}
	return clean
}

// match reports whether text starts with the whole secret, or else has begun it when it ends.
func (e echo) match(text []byte) (rest []byte, whole, begun bool) {
	if len(e) == 0 {
		return text, true, false
	}
	for _, spelling := range e[0] {
		after, found := bytes.CutPrefix(text, []byte(spelling))
		if !found {
			begun = begun || len(text) < len(spelling) && spelling[:len(text)] == string(text)
			continue
		}
		rest, whole, begunLater := e[1:].match(after)
		if whole {
			return rest, true, false
		}
		begun = begun || begunLater
	}
	return nil, false, begun
}
