package policy

import (
	"cmp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Call is a tool call, ready to send but for its secrets.
type Call struct {
	// Exactly one of these is set.
	HTTP    Request       `json:"http,omitzero"`
	File    *File         `json:"file,omitzero"`
	Command *Command      `json:"command,omitzero"`
	Fetch   *Fetch        `json:"fetch,omitzero"`
	Stripe  *StripeRefund `json:"stripe,omitzero"`
	MCP     *MCP          `json:"mcp,omitzero"`

	// Source labels the answer as untrusted content. It is empty unless the tool has the network effect.
	Source string `json:"source,omitzero"`
	// IfMatch is the ETag of the target that the call is conditional on.
	IfMatch       string `json:"if_match,omitzero"`
	TimeoutMillis int64  `json:"timeout_ms"`
	// Idempotent is true if sending the call again with the same key is safe.
	Idempotent bool `json:"idempotent"`
	// ReadOnly is true if the call changes nothing.
	ReadOnly bool `json:"read_only"`
	// Reference is the dotted path of the tool's own id in its answer, if that is not `id`.
	Reference string `json:"reference,omitzero"`
	// Reading is what to make of an HTTP tool's answer, and Lookup how to find out if there is none.
	Reading Reading `json:"reading,omitzero"`
	Lookup  *Lookup `json:"lookup,omitzero"`
}

// CanLookUp reports whether the tool's own records can settle an unknown outcome.
func (c Call) CanLookUp() bool { return c.Lookup != nil || c.Stripe != nil }

// ReferenceIn returns the tool's own id from a JSON answer, or "".
func (c Call) ReferenceIn(answer jsontext.Value) string {
	for name := range strings.SplitSeq(cmp.Or(c.Reference, "id"), ".") {
		var fields map[string]jsontext.Value
		if json.Unmarshal(answer, &fields) != nil {
			return ""
		}
		answer = fields[name]
	}
	if answer.Kind() == jsontext.KindNumber {
		return string(answer)
	}
	text, _ := jsontext.AppendUnquote(nil, answer)
	return string(text)
}

// Timeout is how long the tool has to answer.
func (c Call) Timeout() time.Duration { return time.Duration(c.TimeoutMillis) * time.Millisecond }

// Workspace returns the one that the call works in, or the zero Workspace.
func (c Call) Workspace() Workspace {
	switch {
	case c.File != nil:
		return c.File.Workspace
	case c.Command != nil:
		return c.Command.Workspace
	}
	return Workspace{}
}

// Request is an HTTP request with its values escaped and its secrets unresolved.
type Request struct {
	Method  string          `json:"method"`
	URL     Text            `json:"url"`
	Headers map[string]Text `json:"headers"`
	// Body is canonical JSON, or empty.
	Body jsontext.Value `json:"body,omitzero"`
	// Form takes its place for a form, and is the very bytes that are sent.
	Form string `json:"form,omitzero"`
	// Stripe, in the read of a target, takes the place of all the rest.
	Stripe *StripeCharge `json:"stripe,omitzero"`
}

// WithKey fills in the holes for the idempotency key, which needs no escaping.
func (r Request) WithKey(key string) Request {
	fill := func(text Text) (filled Text) {
		for _, part := range text {
			if part.Key {
				part = Part{Literal: key}
			}
			filled = filled.with(part)
		}
		return filled
	}
	headers := make(map[string]Text, len(r.Headers))
	for name, text := range r.Headers {
		headers[name] = fill(text)
	}
	r.URL, r.Headers = fill(r.URL), headers
	return r
}

// Text is a string with holes for secrets. The holes are kept apart from the
// text, so no text that an agent supplies can become one.
type Text []Part

// Part is literal text, the name of a secret or, in a look-up, the place of the idempotency key.
type Part struct {
	Literal string `json:"text,omitzero"`
	Secret  string `json:"secret,omitzero"`
	Key     bool   `json:"key,omitzero"`
}

// String writes each secret as ${NAME}. It is for display only.
func (t Text) String() string {
	var text strings.Builder
	for _, part := range t {
		text.WriteString(part.Literal)
		if part.Secret != "" {
			text.WriteString("${" + part.Secret + "}")
		}
		if part.Key {
			text.WriteString("{{ idempotency_key }}")
		}
	}
	return text.String()
}

// with appends a part, joining neighbouring literals so that equal requests have equal digests.
func (t Text) with(part Part) Text {
	if last := len(t) - 1; last >= 0 && t[last].isLiteral() && part.isLiteral() {
		t[last].Literal += part.Literal
		return t
	}
	return append(t, part)
}

func (p Part) isLiteral() bool { return p.Secret == "" && !p.Key }
