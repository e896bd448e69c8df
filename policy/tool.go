package policy

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/builtin"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

type tool struct {
	name, description string
	effects           []calls.Effect
	irreversible      bool
	repeatable        bool
	schemaJSON        jsontext.Value
	schema            *schema
	// plan is set for a built-in tool, and stands in for the expressions below.
	plan builtin.Planner
	// reportWithin is set for a tool that the agent runs itself: the time from its start to its result.
	reportWithin time.Duration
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

type variable struct {
	name  string
	value *expression
}

// check is one entry of a tool's `require` list.
type check struct {
	that    *expression
	refusal *template
}

func (t *tool) readOnly() bool { return calls.ReadOnly(t.effects) }

// source labels the answers of a tool with the network effect by its name, since its URL is not the agent's to know.
func (t *tool) source() string {
	if slices.Contains(t.effects, calls.EffectNetwork) {
		return t.name
	}
	return ""
}

// once leaves out the built-in tools, since an agent rightly runs the same command many times.
func (t *tool) once() bool {
	return (t.hasAmount || t.irreversible) && !t.repeatable && !t.readOnly() && t.plan == nil
}

func (t *tool) targetIndex(name string) int {
	return slices.IndexFunc(t.targets, func(candidate *target) bool { return candidate.name == name })
}

func (t *tool) varIndex(name string) int {
	return slices.IndexFunc(t.vars, func(v variable) bool { return v.name == name })
}

const identifierHint = "letters, digits and _, starting with a letter"

var (
	effectNames = []string{string(calls.EffectRead), string(calls.EffectWrite), string(calls.EffectNetwork), string(calls.EffectMutate)}
	methods     = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	// ownHeaders are those that Twokey or the HTTP client sets.
	ownHeaders = []string{"Host", "Content-Length", "Transfer-Encoding", "Connection", "Accept-Encoding", "Idempotency-Key", "If-Match"}

	identifierPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	headerNamePattern = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	bareCodePattern   = regexp.MustCompile(`^[A-Za-z]{3}$`)
)

func (p *Policy) loadTool(name string, f yamltree.Field) *tool {
	f.Only("description", "effects", "irreversible", "repeatable", "schema", "targets", "let",
		"amount", "currency", "summary", "consequence", "require", "service", "http", "upstream",
		"stripe", "facts", "editable", "editor_may_approve_alone", "sensitive", "reject_reasons", "run_by", "timeout")
	t := &tool{name: name}
	f = t.loadStripe(f)
	t.description, t.irreversible = strings.TrimSpace(f.Get("description").Text()), f.Get("irreversible").Bool(false)
	t.repeatable = f.Get("repeatable").Bool(false)
	t.vars, t.currency = loadVars(f.Get("let")), loadCurrency(f.Get("currency"))
	t.amount, t.hasAmount = loadExpression(f.Get("amount"), expr.Options{}), f.Get("amount").Present()
	t.summary, t.consequence = loadTemplate(f.Get("summary"), templateOptions{}), loadTemplate(f.Get("consequence"), templateOptions{})
	if name == api.WaitTool || name == api.AnswerTool {
		f.Fail("this name is Twokey's own")
	}
	t.schemaJSON, t.schema = loadSchema(f.Get("schema"))
	for _, item := range f.Get("effects").Required().SomeItems() {
		if effect := item.OneOf(effectNames...); effect != "" {
			t.effects = append(t.effects, calls.Effect(effect))
		}
	}
	if f.Get("amount").Present() != f.Get("currency").Present() {
		f.At(max(f.Get("amount").Line, f.Get("currency").Line)).Fail("amount and currency go together")
	}
	own := p.services.named(f.Get("service"))
	if own != nil && !f.Get("http").Present() && !f.Get("targets").Present() {
		f.Get("service").Fail("applies only to a tool's http and targets, and this tool has neither")
	}
	for _, item := range f.Get("targets").Items() {
		t.targets = append(t.targets, t.loadTarget(item, p.services.of(item, own)))
	}
	t.loadChecks(f.Get("require"))
	if f.Get("timeout").Present() && !f.Get("run_by").Present() {
		f.Get("timeout").Fail("this is for a tool with run_by: agent; any other has its timeout with its call")
	}
	switch {
	case f.Get("run_by").Present():
		t.loadRunBy(f)
	case f.Get("upstream").Present():
		if t.remote = p.loadRemote(name, f.Get("upstream")); f.Get("http").Present() {
			f.Get("http").Fail("a tool of an upstream makes no request of its own")
		}
	case t.stripe == nil && f.Get("http").Required().Present():
		t.http = t.loadHTTP(f.Get("http"), p.services, own)
	}
	t.loadHandling(f)
	t.checkUses(f)
	return t
}

func (t *tool) loadRunBy(f yamltree.Field) {
	f.Get("run_by").OneOf(api.RunByAgent)
	t.reportWithin = f.Get("timeout").Duration(15*time.Minute, day)
	for _, key := range []string{"http", "upstream", "stripe"} {
		if f.Get(key).Present() {
			f.Get(key).Fail("a tool that the agent runs itself has no call")
		}
	}
}

func (t *tool) loadChecks(f yamltree.Field) {
	for _, item := range f.Items() {
		item.Only("that", "else")
		t.checks = append(t.checks, check{
			that:    loadExpression(item.Get("that").Required(), expr.Options{Condition: true, HasNow: true}),
			refusal: loadTemplate(item.Get("else"), templateOptions{hasNow: true}),
		})
	}
}

// loadVars reads `let`, which is a mapping or a list of mappings.
func loadVars(f yamltree.Field) []variable {
	groups := []yamltree.Field{f}
	if f.Present() && f.Node.Kind == yamltree.List {
		groups = f.Items()
	}
	var vars []variable
	for _, group := range groups {
		for _, name := range group.Keys() {
			switch {
			case !identifierPattern.MatchString(name):
				group.Get(name).Fail("this name is not valid: use %s", identifierHint)
			case slices.ContainsFunc(vars, func(v variable) bool { return v.name == name }):
				group.Get(name).Fail("another value has this name")
			}
			vars = append(vars, variable{name: name, value: loadExpression(group.Get(name), expr.Options{})})
		}
	}
	return vars
}

func loadCurrency(f yamltree.Field) *expression {
	if !f.Present() || !bareCodePattern.MatchString(f.Node.Text) {
		return loadExpression(f, expr.Options{})
	}
	code, err := money.Currency(f.Text())
	if err != nil {
		f.Fail("%v", err)
	}
	return compileExpression(f, strconv.Quote(code), expr.Options{})
}
