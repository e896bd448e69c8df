package policy

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/internal/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const defaultTimeout = 30 * time.Second

// MaxTimeout is the longest that a tool call may be given.
const MaxTimeout = 15 * time.Minute

const identifierHint = "letters, digits and _, starting with a letter"

var (
	effectNames = []string{string(effectRead), string(effectWrite), string(effectNetwork), string(effectMutate)}
	methods     = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	// ownHeaders are those that Twokey or the HTTP client sets.
	ownHeaders = []string{"Host", "Content-Length", "Transfer-Encoding", "Connection", "Accept-Encoding", "Idempotency-Key", "If-Match"}

	identifierPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	headerNamePattern = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	bareCodePattern   = regexp.MustCompile(`^[A-Za-z]{3}$`)
)

func (p *Policy) loadTool(name string, f field) *tool {
	f.only("description", "effects", "irreversible", "repeatable", "schema", "targets", "let",
		"amount", "currency", "summary", "consequence", "require", "http", "upstream",
		"stripe", "facts", "editable", "editor_may_approve_alone", "sensitive", "reject_reasons")
	t := &tool{name: name}
	f = t.loadStripe(f)
	t.description, t.irreversible = strings.TrimSpace(f.get("description").text()), f.get("irreversible").flag(false)
	t.repeatable = f.get("repeatable").flag(false)
	t.vars, t.currency = loadVars(f.get("let")), loadCurrency(f.get("currency"))
	t.amount, t.hasAmount = f.get("amount").expression(expr.Options{}), f.get("amount").present()
	t.summary, t.consequence = f.get("summary").template(templateOptions{}), f.get("consequence").template(templateOptions{})
	if name == api.WaitTool {
		f.fail("this name is Twokey's own")
	}
	t.schemaJSON, t.schema = loadSchema(f.get("schema"))
	for _, item := range f.get("effects").required().someItems() {
		if i := item.oneOf(effectNames...); i >= 0 {
			t.effects = append(t.effects, effect(effectNames[i]))
		}
	}
	if f.get("amount").present() != f.get("currency").present() {
		f.at(max(f.get("amount").line, f.get("currency").line)).fail("amount and currency go together")
	}
	for _, item := range f.get("targets").items() {
		t.targets = append(t.targets, t.loadTarget(item))
	}
	t.loadChecks(f.get("require"))
	if f.get("upstream").present() {
		if t.remote = p.loadRemote(name, f.get("upstream")); f.get("http").present() {
			f.get("http").fail("a tool of an upstream makes no request of its own")
		}
	} else if t.stripe == nil && f.get("http").required().present() {
		t.http = t.loadHTTP(f.get("http"))
	}
	t.loadHandling(f)
	t.checkUses(f)
	return t
}

func (t *tool) loadChecks(f field) {
	for _, item := range f.items() {
		item.only("that", "else")
		t.checks = append(t.checks, check{
			that:    item.get("that").required().expression(expr.Options{Condition: true}),
			refusal: item.get("else").template(templateOptions{}),
		})
	}
}

// loadVars reads `let`, which is a mapping or a list of mappings.
func loadVars(f field) []variable {
	groups := []field{f}
	if f.present() && f.node.Kind == yamltree.List {
		groups = f.items()
	}
	var vars []variable
	for _, group := range groups {
		for _, name := range group.keys() {
			switch {
			case !identifierPattern.MatchString(name):
				group.get(name).fail("this name is not valid: use %s", identifierHint)
			case slices.ContainsFunc(vars, func(v variable) bool { return v.name == name }):
				group.get(name).fail("another value has this name")
			}
			vars = append(vars, variable{name: name, value: group.get(name).expression(expr.Options{})})
		}
	}
	return vars
}

func loadCurrency(f field) *expression {
	if !f.present() || !bareCodePattern.MatchString(f.node.Text) {
		return f.expression(expr.Options{})
	}
	code, err := money.Currency(f.text())
	if err != nil {
		f.fail("%v", err)
	}
	return f.compile(strconv.Quote(code), expr.Options{})
}

func (t *tool) loadTarget(f field) *target {
	f.only("name", "each", "url", "headers", "key", "watch", "lock")
	hasItem := f.get("each").present()
	loaded := &target{
		name:    f.get("name").required().matching(identifierPattern, identifierHint),
		each:    f.get("each").expression(expr.Options{}),
		url:     f.get("url").required().url(hasItem),
		headers: loadHeaders(f.get("headers"), hasItem),
		lock:    f.get("lock").flag(true),
	}
	loaded.loadIdentity(f)
	if t.targetIndex(loaded.name) >= 0 {
		f.get("name").fail("another target has this name")
	}
	return loaded
}

func (t *target) loadIdentity(f field) {
	hasItem := f.get("each").present()
	t.key = f.get("key").template(templateOptions{hasItem: hasItem})
	for _, item := range f.get("watch").someItems() {
		t.watch = append(t.watch, item.expression(expr.Options{HasItem: hasItem, Watch: true}))
	}
}

func (t *tool) loadHTTP(f field) httpCall {
	f.only("method", "url", "headers", "body", "timeout", "idempotent", "if_match", "reference",
		"encoding", "expects_html", "failed_when", "output", "reconcile")
	call := httpCall{
		url:        f.get("url").required().url(false),
		headers:    loadHeaders(f.get("headers"), false),
		body:       f.get("body").expression(expr.Options{}),
		timeout:    f.get("timeout").duration(defaultTimeout, MaxTimeout),
		idempotent: f.get("idempotent").flag(false),
		ifMatch:    f.get("if_match").text(),
		reference:  f.get("reference").matching(namePattern, "a path into the answer, such as refund.id"),
		form:       f.get("encoding").oneOf("json", "form") == 1,
		reading:    loadReading(f),
		lookup:     t.loadLookup(f.get("reconcile")),
	}
	if i := f.get("method").required().oneOf(methods...); i >= 0 {
		call.method = methods[i]
	}
	for _, key := range []string{"body", "encoding"} {
		if f.get(key).present() && !call.hasBody() {
			f.get(key).fail("a %s request has no body", call.method)
		}
	}
	switch i := t.targetIndex(call.ifMatch); {
	case !f.get("if_match").present():
	case i < 0:
		f.get("if_match").fail("the tool has no target named %q", call.ifMatch)
	case t.targets[i].each != nil:
		f.get("if_match").fail("the target %q reads several documents, so it has no one ETag", call.ifMatch)
	}
	return call
}

func loadHeaders(f field, hasItem bool) []header {
	return loadHeadersWith(f, templateOptions{hasItem: hasItem})
}

func loadHeadersWith(f field, options templateOptions) []header {
	options.secrets = true
	var headers []header
	for _, key := range f.keys() {
		name := http.CanonicalHeaderKey(key)
		switch {
		case !headerNamePattern.MatchString(key):
			f.get(key).fail("this is not a valid header name")
		case slices.Contains(ownHeaders, name):
			f.get(key).fail("Twokey sets this header itself")
		case slices.ContainsFunc(headers, func(h header) bool { return h.name == name }):
			f.get(key).fail("this header appears twice")
		}
		value := f.get(key).template(options)
		if value != nil && slices.ContainsFunc(value.pieces, func(p piece) bool { return strings.ContainsAny(p.text, "\r\n\x00") }) {
			f.get(key).fail("a header must be one line")
		}
		headers = append(headers, header{name: name, value: value})
	}
	return headers
}
