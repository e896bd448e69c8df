package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

const (
	defaultHookTimeout = 3 * time.Second
	maxHookTimeout     = 10 * time.Second
	// maxHookMessage is in characters.
	maxHookMessage = 500
)

// hook is an endpoint of the user's that a rule consults.
type hook struct {
	url     *template
	headers []header
	timeout time.Duration
}

// hookQuestion is all that a hook is told. The call is left out, since it holds the host's paths.
type hookQuestion struct {
	Rule       string         `json:"rule"`
	Agent      string         `json:"agent"`
	Profile    string         `json:"profile"`
	Run        string         `json:"run"`
	OnBehalfOf string         `json:"on_behalf_of"`
	Tool       string         `json:"tool"`
	Arguments  jsontext.Value `json:"arguments"`
	Reason     string         `json:"reason"`
	Summary    string         `json:"summary"`
	Amount     *api.Amount    `json:"amount"`
	Untrusted  bool           `json:"untrusted"`
}

type hookAnswer struct {
	Decision string `json:"decision"`
	Message  string `json:"message"`
}

func loadHook(f field) *hook {
	if !f.present() {
		return nil
	}
	f.only("url", "headers", "timeout")
	return &hook{
		url:     f.get("url").required().url(false),
		headers: loadHeaders(f.get("headers"), false),
		timeout: f.get("timeout").duration(defaultHookTimeout, maxHookTimeout),
	}
}

func (h *hook) expressions() []*expression {
	if h == nil {
		return nil
	}
	return slices.Concat(h.url.expressions(), headerExpressions(h.headers))
}

// consult returns the hook's decision and its message. Its error is a *Refusal, or an *UnavailableError from Recall.
func (s *scope) consult(ctx context.Context, reader Reader, r *rule, facts Facts) (Decision, string, error) {
	request, err := s.request(http.MethodPost, r.hook.url, r.hook.headers)
	if err != nil {
		return Deny, "", err
	}
	p := s.proposal
	request.Body = canon.Marshal(hookQuestion{
		Rule: r.name, Agent: p.Agent, Profile: p.Profile, Run: p.Run, OnBehalfOf: p.OnBehalfOf, Tool: p.Tool,
		Arguments: p.Arguments, Reason: p.Reason, Summary: facts.Summary, Amount: facts.Amount, Untrusted: p.Untrusted,
	})
	ctx, cancel := context.WithTimeout(ctx, r.hook.timeout)
	defer cancel()
	document, err := reader.Read(ctx, request)

	var answer hookAnswer
	var cause string
	switch {
	case errors.Is(err, errNotRecalled):
		return Deny, "", &UnavailableError{Target: "of the rule " + r.name, Rule: r.name, Err: err}
	case ctx.Err() != nil:
		cause = "no answer came within " + r.hook.timeout.String()
	case errors.Is(err, ErrTargetNotFound):
		cause = "its server answered 404 or 410"
	case err != nil:
		cause = err.Error()
	case json.Unmarshal(document.Body, &answer, json.RejectUnknownMembers(true)) != nil || decisionNamed(answer.Decision) == 0:
		cause = "its answer must hold a decision of allow, ask or deny, and nothing else but a message"
	default:
		return decisionNamed(answer.Decision), answer.line(), nil
	}
	return Deny, "", &Refusal{
		Code: api.CodePolicyError, Reason: fmt.Sprintf("The hook of the rule %s gave no decision: %s.", r.name, cause),
		Trouble: cmp.Or(err, errors.New(cause)),
	}
}

// line returns the message as one short line.
func (a hookAnswer) line() string {
	words := strings.FieldsFunc(a.Message, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxHookMessage {
		line = append(line[:maxHookMessage-1], '…')
	}
	return string(line)
}
