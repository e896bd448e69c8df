package policy

import (
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// effect is what a tool may do to the world.
type effect string

const (
	effectRead    effect = "read"
	effectWrite   effect = "write"
	effectNetwork effect = "network"
	effectMutate  effect = "mutate"
)

type tool struct {
	name, description string
	effects           []effect
	irreversible      bool
	repeatable        bool
	schemaJSON        jsontext.Value
	schema            *jsonschema.Schema
	// plan is set for a built-in tool, and stands in for the expressions below.
	plan planner
	// remote is set for an upstream's tool.
	remote *remote

	targets              []*target
	vars                 []variable
	amount, currency     *expression
	summary, consequence *template
	checks               []check
	http                 httpCall
	stripe               *stripeTool
	labels               []label
	handling             Handling
	// editorAlone lets an editor's own approval suffice.
	editorAlone bool
	// hasAmount is true even of a faulty amount, so that its fault is not echoed by every rule.
	hasAmount bool
}

type target struct {
	name    string
	each    *expression
	url     *template
	headers []header
	key     *template
	watch   []*expression
	lock    bool
	// charge marks the target of a Stripe tool, which has no URL.
	charge bool
}

type variable struct {
	name  string
	value *expression
}

// check is one entry of a tool's `require` list.
type check struct {
	that    *expression
	refusal *template
}

type httpCall struct {
	method     string
	url        *template
	headers    []header
	body       *expression
	timeout    time.Duration
	idempotent bool
	ifMatch    string
	reference  string
	form       bool
	reading    reading
	lookup     *lookup
}

type header struct {
	name  string
	value *template
}

// ReadOnly reports whether a tool with these effects changes nothing.
func ReadOnly[Effect ~string](effects []Effect) bool {
	return !slices.Contains(effects, Effect(effectWrite)) && !slices.Contains(effects, Effect(effectMutate))
}

func (t *tool) readOnly() bool { return ReadOnly(t.effects) }

// once leaves out the built-in tools, since an agent rightly runs the same command many times.
func (t *tool) once() bool {
	return (t.hasAmount || t.irreversible) && !t.repeatable && !t.readOnly() && t.plan == nil
}

// OnlyReads reports whether the policy has the tool, and says that it changes nothing.
func (p *Policy) OnlyReads(toolName string) bool {
	t := p.tool(toolName)
	return t != nil && t.readOnly()
}

func (c httpCall) hasBody() bool { return c.method != http.MethodGet && c.method != http.MethodHead }

func (t *tool) targetIndex(name string) int {
	return slices.IndexFunc(t.targets, func(candidate *target) bool { return candidate.name == name })
}

func (t *tool) varIndex(name string) int {
	return slices.IndexFunc(t.vars, func(v variable) bool { return v.name == name })
}
