package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const (
	defaultHookTimeout = 3 * time.Second
	maxHookTimeout     = 10 * time.Second
	// maxHookMessage is in characters.
	maxHookMessage = 500
)

// hook is an endpoint of the user's that a rule consults.
type hook struct {
	endpoint endpoint
	timeout  time.Duration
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

func (p *Policy) loadHook(f yamltree.Field) *hook {
	if !f.Present() {
		return nil
	}
	f.Only("service", "url", "headers", "timeout")
	return &hook{
		endpoint: loadEndpoint(f, p.services.named(f.Get("service")), templateOptions{}),
		timeout:  f.Get("timeout").Duration(defaultHookTimeout, maxHookTimeout),
	}
}

// consult returns the hook's decision and its message, as one short line.
// Its error is a *calls.Refusal, or an *UnavailableError from Recall.
func (s *scope) consult(ctx context.Context, reader Reader, r *rule, facts calls.Facts) (Decision, string, error) {
	request, err := s.request(http.MethodPost, r.hook.endpoint)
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
	document, err := askHook(ctx, reader, request, r)

	var answer hookAnswer
	var cause string
	switch {
	case errors.Is(err, errNotRecalled):
		return Deny, "", &UnavailableError{Target: "of the rule " + r.name, Rule: r.name, Err: err}
	case ctx.Err() != nil:
		cause = "no answer came within " + r.hook.timeout.String()
	case errors.Is(err, calls.ErrTargetNotFound):
		cause = "its server answered 404 or 410"
	case err != nil:
		cause = err.Error()
	case json.Unmarshal(document.Body, &answer, json.RejectUnknownMembers(true)) != nil || decisionNamed(answer.Decision) == 0:
		cause = "its answer must hold a decision of allow, ask or deny, and nothing else but a message"
	default:
		words := strings.FieldsFunc(answer.Message, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
		return decisionNamed(answer.Decision), truncate(strings.Join(words, " "), maxHookMessage), nil
	}
	return Deny, "", &calls.Refusal{
		Code: api.CodePolicyError, Reason: fmt.Sprintf("The hook of the rule %s gave no decision: %s.", r.name, cause),
		Trouble: cmp.Or(err, errors.New(cause)),
	}
}
