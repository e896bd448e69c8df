package policy

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// screen is the input screen's patterns that are turned on.
type screen []screenPattern

type screenPattern struct {
	name     string
	decision api.ScreenDecision
	matches  func(passage) bool
}

var shippedPatterns = []screenPattern{
	{name: "injection", matches: hasInjection},
	{name: "ssn", matches: hasSSN},
	{name: "card_number", matches: hasCardNumber},
}

// screenDecisions runs from the mildest to the strictest.
var screenDecisions = []string{string(api.ScreenFlag), string(api.ScreenAsk), string(api.ScreenDeny)}

func loadScreen(f field) screen {
	f.only("injection", "ssn", "card_number", "patterns")
	var loaded screen
	for _, pattern := range shippedPatterns {
		if pattern.decision = f.get(pattern.name).screenDecision(); pattern.decision != "" {
			loaded = append(loaded, pattern)
		}
	}
	for _, item := range f.get("patterns").items() {
		item.only("name", "match", "decision")
		name := item.get("name").required().matching(namePattern, nameHint)
		if name != "" && slices.ContainsFunc(slices.Concat(loaded, shippedPatterns), func(p screenPattern) bool { return p.name == name }) {
			item.get("name").fail("another pattern has this name")
		}
		loaded = append(loaded, screenPattern{
			name: name, decision: item.get("decision").required().screenDecision(), matches: loadMatch(item.get("match").required()),
		})
	}
	return loaded
}

func (f field) screenDecision() api.ScreenDecision {
	if i := f.oneOf(screenDecisions...); i >= 0 {
		return api.ScreenDecision(screenDecisions[i])
	}
	return ""
}

// loadMatch compiles a pattern of the user's. It is tried on the text as written too, so that it can look for what folding removes.
func loadMatch(f field) func(passage) bool {
	source, ok := f.scalar()
	pattern, err := regexp.Compile(source)
	switch {
	case !ok:
	case err != nil:
		f.fail("is not a valid RE2 expression: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	case pattern.MatchString(""):
		f.fail("must not match an empty text")
	}
	return func(p passage) bool {
		return pattern.MatchString(p.written) || p.folded != p.written && pattern.MatchString(p.folded)
	}
}

// Screen holds one text against the input screen. Its findings name the text as in.
func (p *Policy) Screen(in, text string) api.Screening {
	screening := api.Screening{Decision: api.ScreenAllow}
	if len(p.screen) == 0 {
		return screening
	}
	screening.Findings = p.screen.find(in, passageOf("", text))
	for _, finding := range screening.Findings {
		if slices.Index(screenDecisions, string(finding.Decision)) > slices.Index(screenDecisions, string(screening.Decision)) {
			screening.Decision = finding.Decision
		}
	}
	return screening
}

// screenProposal screens the task, the reason and the arguments. A finding that denies is returned as a *Refusal.
func (p *Policy) screenProposal(proposal Proposal) ([]api.Finding, error) {
	if len(p.screen) == 0 {
		return nil, nil
	}
	arguments, err := passagesOf(proposal.Arguments)
	if err != nil {
		return nil, unreadable(err)
	}
	findings := slices.Concat(
		p.screen.find("task", passageOf("", proposal.Task)),
		p.screen.find("reason", passageOf("", proposal.Reason)),
		p.screen.find("arguments", arguments...),
	)
	var denied []string
	for _, finding := range findings {
		if finding.Decision == api.ScreenDeny {
			denied = append(denied, finding.Pattern+" in the "+finding.In)
		}
	}
	if len(denied) > 0 {
		return nil, refuse(api.CodePolicyViolation, "The input screen matched %s.", strings.Join(denied, " and "))
	}
	return findings, nil
}

func (s screen) find(in string, passages ...passage) []api.Finding {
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
