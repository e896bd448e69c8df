// Package masking keeps an action's sensitive arguments out of whatever is stored or shown beside the card.
package masking

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// Of hides the action's sensitive arguments, with every value that they have had.
func Of(a *models.Action) mask.Mask {
	return mask.New(a.Sensitive, append(slices.Clip(a.InterimArguments), a.Arguments, a.OriginalArguments)...)
}

// Action returns a copy of a whole row that is fit for anywhere but the card.
func Action(a *models.Action) *models.Action {
	if len(a.Sensitive) == 0 {
		return a
	}
	m, safe := Of(a), *a
	safe.Arguments, safe.OriginalArguments = m.Arguments(a.Arguments), m.Arguments(a.OriginalArguments)
	safe.StoredCall, safe.InterimArguments = nil, nil
	if a.Rich() {
		safe.Output = Result(a, a.Output).JSON()
	} else {
		safe.Output = m.Document(a.Output)
	}
	for _, text := range []*string{
		&safe.Run, &safe.OnBehalfOf, &safe.Reason, &safe.Summary, &safe.Detail, &safe.Reference, &safe.Source, &safe.LateAnswer,
	} {
		*text = m.Text(*text)
	}
	safe.Terms.Reasons, safe.IdentityAliases = Reasons(m, a.Terms.Reasons), lists.Map(a.IdentityAliases, m.Text)
	safe.Notes = lists.Map(a.Notes, func(mark models.NoteMark) models.NoteMark {
		mark.Unanswered = m.Text(mark.Unanswered)
		return mark
	})
	return &safe
}

// Result masks an upstream's whole result, and leaves out the data of its images and files, into which no mask can see.
func Result(a *models.Action, stored []byte) mcpresult.Result {
	m, result := Of(a), mcpresult.Parse(stored)
	if len(a.Sensitive) == 0 {
		return result.Rewrite(m.Nested, mcpresult.WithoutData)
	}
	return result.Rewrite(m.Nested, func(value string) string {
		return mcpresult.InBase64(m.Nested(mcpresult.WithoutData(value)), func(data []byte) []byte { return []byte(m.Nested(string(data))) })
	})
}

// Reasons masks the messages of a verdict's reasons.
func Reasons(m mask.Mask, reasons []calls.Reason) []calls.Reason {
	return lists.Map(reasons, func(reason calls.Reason) calls.Reason {
		return calls.Reason{Rule: reason.Rule, Message: m.Text(reason.Message)}
	})
}

// Payload keeps sensitive values out of the audit log altogether. The digests still prove them.
func Payload(m mask.Mask, payload *audit.Payload) *audit.Payload {
	if payload == nil {
		return nil
	}
	safe := *payload
	safe.Text, safe.Output, safe.Reference = m.Text(payload.Text), m.Document(payload.Output), m.Text(payload.Reference)
	safe.StructuredOutput = m.Document(payload.StructuredOutput)
	safe.Reasons, safe.Aliases = Reasons(m, payload.Reasons), lists.Map(payload.Aliases, m.Text)
	if from := payload.Submission; from != nil {
		safe.Submission = &api.Submission{
			Tool: from.Tool, Run: m.Text(from.Run), OnBehalfOf: m.Text(from.OnBehalfOf),
			Arguments: m.Arguments(from.Arguments), Reason: m.Text(from.Reason),
		}
	}
	if payload.Facts != nil {
		safe.Facts = new(Facts(m, *payload.Facts))
	}
	return &safe
}

// Facts returns a copy of the facts with every sensitive value hidden.
func Facts(m mask.Mask, facts calls.Facts) calls.Facts {
	facts.Summary, facts.Consequence = m.Text(facts.Summary), m.Text(facts.Consequence)
	facts.Labelled = lists.Map(facts.Labelled, func(fact calls.Fact) calls.Fact {
		return calls.Fact{Label: fact.Label, Value: m.Text(fact.Value)}
	})
	facts.Targets = lists.Map(facts.Targets, func(target calls.Target) calls.Target {
		target.Key, target.Document = m.Text(target.Key), m.Document(target.Document)
		target.Watched = mapValues(target.Watched, func(value jsontext.Value) jsontext.Value { return m.Document(value) })
		return target
	})
	call := &facts.Call
	call.HTTP, call.Reading = maskedRequest(m, call.HTTP), maskedReading(m, call.Reading)
	if call.Lookup != nil {
		call.Lookup = &calls.Lookup{HTTP: maskedRequest(m, call.Lookup.HTTP), Reading: maskedReading(m, call.Lookup.Reading)}
	}
	if call := facts.Call.MCP; call != nil {
		facts.Call.MCP = new(*call)
		facts.Call.MCP.Arguments = m.Arguments(call.Arguments)
	}
	if call.Stripe != nil {
		call.Stripe = new(*call.Stripe)
		call.Stripe.Charge, call.Stripe.Reason = m.Text(call.Stripe.Charge), m.Text(call.Stripe.Reason)
	}
	facts.Call = maskedBuiltin(m, facts.Call)
	return facts
}

func maskedRequest(m mask.Mask, request calls.Request) calls.Request {
	if request.Method == "" {
		return request
	}
	maskText := func(text calls.Text) calls.Text {
		return lists.Map(text, func(part calls.Part) calls.Part {
			part.Literal = m.Text(part.Literal)
			return part
		})
	}
	request.URL, request.Headers = maskText(request.URL), mapValues(request.Headers, maskText)
	request.Body, request.Form = m.Arguments(request.Body), m.Form(request.Form)
	return request
}

func maskedReading(m mask.Mask, reading calls.Reading) calls.Reading {
	reading.Known = mapValues(reading.Known, func(value jsontext.Value) jsontext.Value { return m.Arguments(value) })
	return reading
}

// maskedBuiltin matters only for an action that was submitted before the policy had its tool.
func maskedBuiltin(m mask.Mask, call calls.Call) calls.Call {
	call.Source = m.Text(call.Source)
	switch {
	case call.File != nil:
		call.File = new(*call.File)
		call.File.Path, call.File.Content = m.Text(call.File.Path), m.Text(call.File.Content)
	case call.Command != nil:
		call.Command = new(*call.Command)
		call.Command.Argv, call.Command.Paths = lists.Map(call.Command.Argv, m.Text), lists.Map(call.Command.Paths, m.Text)
	case call.Fetch != nil:
		call.Fetch = new(*call.Fetch)
		call.Fetch.URL = m.Text(call.Fetch.URL)
	}
	return call
}

func mapValues[Value any](entries map[string]Value, change func(Value) Value) map[string]Value {
	if entries == nil {
		return nil
	}
	changed := make(map[string]Value, len(entries))
	for key, value := range entries {
		changed[key] = change(value)
	}
	return changed
}

// Reference makes the tool's reference for a call fit for the action's row.
func Reference(a *models.Action, reference string) string {
	return models.Storable(lists.Clip(Of(a).Text(reference), words.MaxName))
}

// Storable makes text about the action fit for its row: masked, and gone once the action is erased.
func Storable(a *models.Action, text string) string {
	if a.ErasedAt != 0 {
		return ""
	}
	return models.Storable(Of(a).Text(text))
}
