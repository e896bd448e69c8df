// Package calls holds what a policy makes of a proposed action: the call to run, and the facts that reviewers see.
// It is plain data, whose JSON forms are stored and digested, and the guards that must hold again when a call runs.
package calls

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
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
	// ByAgent stands for no call at all: the agent runs the tool itself.
	ByAgent bool `json:"by_agent,omitzero"`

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
	// ApprovedBy holds the addresses of those whose approvals counted. It is set as the call starts, if the request names them.
	ApprovedBy []string `json:"approved_by,omitempty"`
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
	// AddToBody maps the dotted path of a field to IdempotencyKey or ApprovedBy.
	AddToBody map[string]string `json:"add_to_body,omitempty"`
	// Service is set if the request goes to one. URL and Headers already hold the service's.
	Service *Service `json:"service,omitzero"`
	// Stripe, in the read of a target, takes the place of all the rest.
	Stripe *StripeCharge `json:"stripe,omitzero"`
}

// Text is a string with holes for secrets. The holes are kept apart from the
// text, so no text that an agent supplies can become one.
type Text []Part

// Part is literal text, the name of a secret or the place of the idempotency key or of the approvers.
type Part struct {
	Literal   string `json:"text,omitzero"`
	Secret    string `json:"secret,omitzero"`
	Key       bool   `json:"key,omitzero"`
	Approvers bool   `json:"approvers,omitzero"`
}

// String writes each secret as ${NAME}. It is for display only.
func (t Text) String() string {
	if len(t) == 1 && t[0].isLiteral() {
		return t[0].Literal
	}
	var text strings.Builder
	for _, part := range t {
		text.WriteString(part.Literal)
		if part.Secret != "" {
			text.WriteString("${" + part.Secret + "}")
		}
		if part.Key {
			text.WriteString("{{ " + IdempotencyKey + " }}")
		}
		if part.Approvers {
			text.WriteString("{{ " + ApprovedBy + " }}")
		}
	}
	return text.String()
}

// With appends a part, joining neighbouring literals so that equal requests have equal digests.
func (t Text) With(part Part) Text {
	if last := len(t) - 1; last >= 0 && t[last].isLiteral() && part.isLiteral() {
		t[last].Literal += part.Literal
		return t
	}
	return append(t, part)
}

func (p Part) isLiteral() bool { return p.Secret == "" && !p.Key && !p.Approvers }

// Reading says what to make of an answer. It is stored with the call, expressions
// and all, so a policy that is published later cannot change it.
type Reading struct {
	SucceededWhen string `json:"succeeded_when,omitzero"`
	FailedWhen    string `json:"failed_when,omitzero"`
	Output        string `json:"output,omitzero"`
	// ExpectsHTML is true if the tool answers a write with an HTML page, which otherwise proves nothing.
	ExpectsHTML bool `json:"expects_html,omitzero"`
	// Known holds what the expressions use of the action, by name: args, vars and so on.
	Known map[string]jsontext.Value `json:"known,omitempty"`
}

// Lookup is a read that can settle an unknown outcome.
type Lookup struct {
	// HTTP has holes for the idempotency key.
	HTTP    Request `json:"http"`
	Reading Reading `json:"reading"`
}

// StripeAccount says where Stripe is, and names the secret that holds its key.
type StripeAccount struct {
	BaseURL Text   `json:"base_url"`
	APIKey  string `json:"api_key"`
}

// StripeCharge asks for a charge, by exactly one of its own id and its payment intent's.
type StripeCharge struct {
	Account       StripeAccount `json:"account"`
	Charge        string        `json:"charge,omitzero"`
	PaymentIntent string        `json:"payment_intent,omitzero"`
}

// StripeRefund is a refund as it is sent: always of a charge and for an amount, so that Stripe has nothing left to choose.
type StripeRefund struct {
	Account StripeAccount `json:"account"`
	Charge  string        `json:"charge"`
	// Amount is in Stripe's own units of the charge's currency.
	Amount int64  `json:"amount"`
	Reason string `json:"reason,omitzero"`
}

// StripeMetadataKey is where a refund's metadata holds its idempotency key.
const StripeMetadataKey = "twokey_idempotency_key"

// DefaultTimeout is what a tool call is given where the file does not say.
const DefaultTimeout = 30 * time.Second

// MaxTimeout is the longest that a tool call may be given.
const MaxTimeout = 15 * time.Minute

// Effect is what a tool may do to the world.
type Effect string

// The effects.
const (
	EffectRead    Effect = "read"
	EffectWrite   Effect = "write"
	EffectNetwork Effect = "network"
	EffectMutate  Effect = "mutate"
)

// ReadOnly reports whether a tool with these effects changes nothing.
func ReadOnly[Name ~string](effects []Name) bool {
	return !slices.Contains(effects, Name(EffectWrite)) && !slices.Contains(effects, Name(EffectMutate))
}

// MCP is a call of an upstream's tool.
type MCP struct {
	Upstream string `json:"upstream"`
	// Config is that of the upstream, and Schema the digest of the tool's schema. The call is sent only while both hold.
	Config string `json:"config"`
	Schema string `json:"schema"`
	// Tool is the upstream's own name for it.
	Tool      string         `json:"tool"`
	Arguments jsontext.Value `json:"arguments"`
}

// Upstream is an MCP server whose tools pass through the policy.
type Upstream struct {
	Name string
	// Prefix starts the name of each of its tools. No upstream's prefix starts another's.
	Prefix  string
	Timeout time.Duration
	Server  Server
	// Config is the digest of Server. A catalogue or an approval holds for one Config only.
	Config string
}

// ToolName returns the name that an offered tool has in Twokey. Where the upstream's
// name has what ours cannot, a sign or a space becomes _, and a letter its number: é is ue9.
func (u Upstream) ToolName(offer Offer) string {
	return u.Prefix + unfitForName.ReplaceAllStringFunc(offer.Name, func(character string) string {
		if r, _ := utf8.DecodeRuneInString(character); r >= utf8.RuneSelf {
			return fmt.Sprintf("u%x", r)
		}
		return "_"
	})
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// Server says how to reach an upstream, with its secrets unresolved. It has either a Command or a URL.
type Server struct {
	Command []Text          `json:"command,omitempty"`
	Env     map[string]Text `json:"env,omitempty"`
	Dir     Text            `json:"dir,omitempty"`
	URL     Text            `json:"url,omitempty"`
	Headers map[string]Text `json:"headers,omitempty"`
	Service *Service        `json:"service,omitzero"`
	// Unlogged keeps its standard error out of the log, since it may repeat a sensitive argument there.
	Unlogged bool `json:"unlogged,omitzero"`
}

// Catalogue is the tools that an upstream lists. It has no place for annotations, since they are never trusted.
type Catalogue []Offer

// Digest identifies the catalogue.
func (c Catalogue) Digest() string { return canon.DigestBytes(canon.Marshal(c)) }

// Find returns the tool of that name.
func (c Catalogue) Find(name string) (Offer, bool) {
	if i := slices.IndexFunc(c, func(o Offer) bool { return o.Name == name }); i >= 0 {
		return c[i], true
	}
	return Offer{}, false
}

// Offer is one tool in an upstream's own words.
type Offer struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Schema is canonical JSON, and null if the upstream gave none that can be read.
	Schema jsontext.Value `json:"schema"`
	// OutputSchema describes its structured content, or is empty.
	OutputSchema jsontext.Value `json:"output_schema,omitzero"`
	// NeedsTask is true if it can be called only as an MCP task.
	NeedsTask bool `json:"needs_task,omitzero"`
}

// SchemaDigest is what an approval of the tool holds for. It rounds large integers, as stored digests have them.
func (o Offer) SchemaDigest() string {
	rounded := o.Schema.Clone()
	_ = rounded.Canonicalize() // The schema of a tool that is not offered stays empty.
	return canon.DigestBytes(rounded)
}
