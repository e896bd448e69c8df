package policy

import (
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Call is a tool call, ready to send but for its secrets.
type Call struct {
	// Exactly one of these four is set.
	HTTP    Request  `json:"http,omitzero"`
	File    *File    `json:"file,omitzero"`
	Command *Command `json:"command,omitzero"`
	Fetch   *Fetch   `json:"fetch,omitzero"`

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
}

// Text is a string with holes for secrets. The holes are kept apart from the
// text, so no text that an agent supplies can become one.
type Text []Part

// Part is either literal text or the name of a secret.
type Part struct {
	Literal string `json:"text,omitzero"`
	Secret  string `json:"secret,omitzero"`
}

// String writes each secret as ${NAME}. It is for display only.
func (t Text) String() string {
	var text strings.Builder
	for _, part := range t {
		text.WriteString(part.Literal)
		if part.Secret != "" {
			text.WriteString("${" + part.Secret + "}")
		}
	}
	return text.String()
}

// with appends a part, joining neighbouring literals so that equal requests have equal digests.
func (t Text) with(part Part) Text {
	if last := len(t) - 1; last >= 0 && t[last].Secret == "" && part.Secret == "" {
		t[last].Literal += part.Literal
		return t
	}
	return append(t, part)
}
