// Package draft turns a submission into the row of an action. It does no I/O.
package draft

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// maxArgumentNames bounds what an agent can write into the part of the log that cannot be erased.
const maxArgumentNames = 32

// Arrival is how a submission came, as far as that tells a repeat from a new action.
type Arrival struct {
	IdempotencyKey string
	// Joins is for a caller that can send neither a key nor a call id, and SpareRun the run to use if it must name one.
	Joins    bool
	SpareRun string
}

// repeatKey decides what counts as a repeat: a submission of the same origin with the same key, unless that is empty.
// The action digest covers the agent, the run and the call.
func repeatKey(a *models.Action, how Arrival) string {
	switch {
	case how.IdempotencyKey != "":
		return digest.ByHeader + how.IdempotencyKey
	case a.CallID != "":
		// Models reuse ids, so an id alone says nothing.
		return digest.ByCallID + canon.Digest("call", []string{a.CallID, a.ActionDigest})
	case how.Joins:
		return digest.ByJoin + a.ActionDigest
	}
	return ""
}

// Action makes the row of a well-formed submission. inForce is nil while no policy can be trusted.
func Action(caller auth.Caller, submission api.Submission, how Arrival, inForce *policy.Policy) (*models.Action, error) {
	call, err := callOf(submission, inForce)
	if err != nil {
		return nil, err
	}
	submission.ToolCall, submission.Tool, submission.Arguments = nil, call.Name, call.Arguments
	if submission.OnBehalfOf, err = onBehalfOf(caller.Token, submission.OnBehalfOf); err != nil {
		return nil, err
	}
	if submission, err = normalize(submission); err != nil {
		return nil, err
	}
	err = cmp.Or(words.CheckText("Idempotency-Key", how.IdempotencyKey, words.MaxName), words.CheckText("run", how.SpareRun, words.MaxName), words.CheckText("the call's id", call.ID, words.MaxComment))
	if err != nil {
		return nil, err
	}
	a := &models.Action{
		Agent: caller.Agent.Name, Profile: caller.Agent.Profile, Owner: caller.Agent.Owner,
		Identity: caller.Token.Identity, IdentityAliases: caller.Token.Aliases,
		OnBehalfOf: submission.OnBehalfOf, Run: submission.Run, Tool: submission.Tool,
		Arguments: submission.Arguments, Reason: submission.Reason, CallFormat: call.Format, CallID: call.ID,
		Status: api.StatusSubmitted, Code: api.Code(api.StatusSubmitted), Revision: 1,
	}
	if call.Format != "" {
		submission.ToolCall = canon.Marshal([]string{string(call.Format), call.ID})
	}
	a.RequestDigest, a.ActionDigest = canon.Digest("request", submission), digest.Action(a)
	a.RepeatKey = repeatKey(a, how)
	if how.IdempotencyKey != "" {
		a.CallKey = digest.CallKey(a)
	}
	if inForce == nil {
		a.Sensitive = ArgumentNames(a.Arguments) // With no policy to ask, every argument may be.
		a.Fingerprint = digest.Fingerprint(a.Tool, a.Arguments)
		return a, nil
	}
	a.Sensitive, a.Fingerprint = inForce.Handling(a.Tool).Sensitive, digest.ExactCall(inForce, a)
	if run := store.RunOrSpare(inForce, a.Profile, a.Run, how.SpareRun); run != a.Run {
		a.Run = run
		a.ActionDigest = digest.Action(a)
	}
	return a, nil
}

// onBehalfOf returns the token's person, or what the agent claims if there is none.
func onBehalfOf(token auth.AccessToken, claimed string) (string, error) {
	if token.Identity == "" {
		return claimed, nil
	}
	if claimed != "" && policy.Requester(claimed) != policy.Requester(token.OnBehalfOf) {
		return "", api.Problemf(api.ProblemInvalidRequest,
			"The access token is that of %s, so on_behalf_of cannot name anyone else. Leave it out.", token.OnBehalfOf)
	}
	return token.OnBehalfOf, nil
}

// callOf returns the call that a submission holds, in either of its forms.
func callOf(submission api.Submission, inForce *policy.Policy) (toolcall.Call, error) {
	switch {
	case len(submission.ToolCall) == 0 || string(submission.ToolCall) == "null":
		return toolcall.Call{Name: submission.Tool, Arguments: submission.Arguments}, nil
	case submission.Tool != "" || len(submission.Arguments) > 0:
		return toolcall.Call{}, api.Problemf(api.ProblemInvalidRequest, "Send either tool_call, or tool and arguments.")
	}
	call, err := toolcall.Parse(submission.ToolCall)
	if err == nil && inForce != nil {
		call.Name = toolcall.ToolOf(call.Name, inForce.ToolNames())
	}
	return call, err
}

func normalize(submission api.Submission) (_ api.Submission, err error) {
	if submission.Tool == "" {
		return submission, api.Problemf(api.ProblemInvalidRequest, "tool is required, or else tool_call.")
	}
	if strings.HasPrefix(submission.Tool, models.RequestPrefix) {
		return submission, api.Problemf(api.ProblemInvalidRequest, "No tool's name starts with %q, which is kept for admins' requests.", models.RequestPrefix)
	}
	for _, err := range []error{
		words.CheckText("tool", submission.Tool, words.MaxName),
		words.CheckText("run", submission.Run, words.MaxName),
		words.CheckText("on_behalf_of", submission.OnBehalfOf, words.MaxName),
		words.CheckText("reason", submission.Reason, words.MaxComment),
	} {
		if err != nil {
			return submission, err
		}
	}
	// An address is stored as it compares, so that no spelling of it gets round a rule or the bar on self-approval.
	submission.OnBehalfOf = policy.Requester(submission.OnBehalfOf)
	submission.Arguments, err = CanonicalArguments(submission.Arguments)
	return submission, err
}

// CanonicalArguments accepts an object, or a string that holds one, as models emit it.
// Only nothing, null and the empty string mean {}: broken JSON never does.
func CanonicalArguments(text jsontext.Value) (jsontext.Value, error) {
	var err error
	switch trimmed := bytes.TrimSpace(text); {
	case string(trimmed) == "null": // Kind looks only at the first byte, and would take "nan" for null.
		text = nil
	case text.Kind() == jsontext.KindString:
		text, err = jsontext.AppendUnquote(nil, trimmed)
	}
	if err == nil && len(text) == 0 {
		return jsontext.Value("{}"), nil
	}
	if err == nil {
		text, err = canon.Parse(text)
	}
	switch {
	case errors.Is(err, canon.ErrTooDeep):
		return nil, api.Problemf(api.ProblemTooDeep, "arguments: %v.", err)
	case err != nil:
		return nil, api.Problemf(api.ProblemInvalidArguments, "arguments: %v.", err)
	case text.Kind() != jsontext.KindBeginObject:
		return nil, api.Problemf(api.ProblemInvalidArguments, "arguments must be a JSON object, or a string that holds one.")
	}
	return text, nil
}

// ArgumentNames lists the first few, in order.
func ArgumentNames(arguments jsontext.Value) []string {
	var fields map[string]jsontext.Value
	if json.Unmarshal(arguments, &fields) != nil {
		return nil
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool { return len(name) > words.MaxName })
	return names[:min(len(names), maxArgumentNames)]
}
