// Package screen is the input screen: it looks for prompt injection, personal numbers and a policy's own patterns in text.
package screen

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// Screen is the input screen's patterns that are turned on.
type Screen []pattern

type pattern struct {
	name     string
	decision api.ScreenDecision
	matches  func(passage) bool
}

var shippedPatterns = []pattern{
	{name: "injection", matches: hasInjection},
	{name: "ssn", matches: hasSSN},
	{name: "card_number", matches: hasCardNumber},
}

// decisions runs from the mildest to the strictest.
var decisions = []string{string(api.ScreenFlag), string(api.ScreenAsk), string(api.ScreenDeny)}

// Load reads the `screen` section.
func Load(f yamltree.Field) Screen {
	f.Only("injection", "ssn", "card_number", "patterns")
	var loaded Screen
	for _, pattern := range shippedPatterns {
		if pattern.decision = loadDecision(f.Get(pattern.name)); pattern.decision != "" {
			loaded = append(loaded, pattern)
		}
	}
	for _, item := range f.Get("patterns").Items() {
		item.Only("name", "match", "decision")
		name := item.Get("name").Required().Name()
		if name != "" && slices.ContainsFunc(slices.Concat(loaded, shippedPatterns), func(p pattern) bool { return p.name == name }) {
			item.Get("name").Fail("another pattern has this name")
		}
		loaded = append(loaded, pattern{
			name: name, decision: loadDecision(item.Get("decision").Required()), matches: loadMatch(item.Get("match").Required()),
		})
	}
	return loaded
}

func loadDecision(f yamltree.Field) api.ScreenDecision {
	return api.ScreenDecision(f.OneOf(decisions...))
}

// loadMatch compiles a pattern of the user's. It is tried on the text as written too, so that it can look for what folding removes.
func loadMatch(f yamltree.Field) func(passage) bool {
	source, ok := f.Scalar()
	pattern, err := regexp.Compile(source)
	switch {
	case !ok:
	case err != nil:
		f.Fail("is not a valid RE2 expression: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	case pattern.MatchString(""):
		f.Fail("must not match an empty text")
	}
	return func(p passage) bool {
		return pattern.MatchString(p.written) || p.folded != p.written && pattern.MatchString(p.folded)
	}
}

// Text screens one text. Its findings name the text as in.
func (s Screen) Text(in, text string) api.Screening {
	screening := api.Screening{Decision: api.ScreenAllow}
	if len(s) == 0 {
		return screening
	}
	screening.Findings = s.find(in, passageOf("", text))
	for _, finding := range screening.Findings {
		if slices.Index(decisions, string(finding.Decision)) > slices.Index(decisions, string(screening.Decision)) {
			screening.Decision = finding.Decision
		}
	}
	return screening
}

// Proposal screens the task, the reason and the arguments. A finding that denies is returned as a *calls.Refusal.
func (s Screen) Proposal(task, reason string, arguments jsontext.Value) ([]api.Finding, error) {
	if len(s) == 0 {
		return nil, nil
	}
	passages, err := passagesOf(arguments)
	if err != nil {
		return nil, calls.Unreadable(err)
	}
	findings := slices.Concat(
		s.find("task", passageOf("", task)),
		s.find("reason", passageOf("", reason)),
		s.find("arguments", passages...),
	)
	var denied []string
	for _, finding := range findings {
		if finding.Decision == api.ScreenDeny {
			denied = append(denied, finding.Pattern+" in the "+finding.In)
		}
	}
	if len(denied) > 0 {
		return nil, calls.Violationf("The input screen matched %s.", strings.Join(denied, " and "))
	}
	return findings, nil
}

func (s Screen) find(in string, passages ...passage) []api.Finding {
	var findings []api.Finding
	for _, pattern := range s {
		if slices.ContainsFunc(passages, pattern.matches) {
			findings = append(findings, api.Finding{Pattern: pattern.name, In: in, Decision: pattern.decision})
		}
	}
	return findings
}

// passagesOf returns each distinct key, string and number of a JSON value, decoded.
func passagesOf(value jsontext.Value) ([]passage, error) {
	var passages []passage
	seen, key := map[[2]string]bool{}, ""
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value))
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return passages, nil
		} else if err != nil {
			return nil, err
		}
		if token.Kind() != jsontext.KindString && token.Kind() != jsontext.KindNumber {
			key = ""
			continue
		}
		text := token.String()
		if pair := [2]string{key, text}; !seen[pair] {
			seen[pair], passages = true, append(passages, passageOf(key, text))
		}
		key = ""
		// An object's tokens alternate, so an odd count means that this one was a key.
		if kind, count := decoder.StackIndex(decoder.StackDepth()); kind == jsontext.KindBeginObject && count%2 == 1 {
			key = text
		}
	}
}

// passage is one text to screen.
type passage struct {
	// key is the name of the argument whose value it is, if any.
	key             string
	written, folded string
}

func passageOf(key, text string) passage { return passage{key: key, written: text, folded: fold(text)} }

// Unicode's tag characters are an invisible copy of ASCII, which models can read.
const firstTag, lastTag = '\U000E0020', '\U000E007E'

// fold respells text as a reader takes it: plain letters, digits and dashes, nothing invisible, and one space between words.
func fold(text string) string {
	plain := strings.Map(func(r rune) rune {
		switch {
		case r <= unicode.MaxASCII:
			return r
		case r >= firstTag && r <= lastTag:
			return r - firstTag + ' '
		case unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			return -1
		case unicode.Is(unicode.Dash, r):
			return '-'
		}
		return r
	}, norm.NFKC.String(text))
	return strings.Join(strings.Fields(plain), " ")
}
