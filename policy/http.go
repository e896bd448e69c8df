package policy

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

type httpCall struct {
	endpoint   endpoint
	method     string
	body       *expression
	addToBody  map[string]string
	timeout    time.Duration
	idempotent bool
	ifMatch    string
	reference  string
	form       bool
	reading    reading
	lookup     *lookup
}

func (c httpCall) hasBody() bool { return c.method != http.MethodGet && c.method != http.MethodHead }

// endpoint is the `url` and the `headers` of a tool, a target, a look-up or a hook.
type endpoint struct {
	url     *template
	headers []header
	// service is set if it goes to one. The other two then include the service's.
	service *calls.Service
}

type header struct {
	name  string
	value *template
}

func (t *tool) loadHTTP(f yamltree.Field, all services, own *service) httpCall {
	f.Only("method", "url", "headers", "body", "add_to_body", "timeout", "idempotent", "if_match", "reference",
		"encoding", "expects_html", "failed_when", "output", "reconcile")
	f.Get("url").Required()
	call := httpCall{
		endpoint:   loadEndpoint(f, own, templateOptions{hasKey: true, hasApprovers: true, optionalArgument: t.optionalArgument}),
		method:     f.Get("method").Required().OneOf(methods...),
		body:       loadBody(f.Get("body")),
		addToBody:  loadAdditions(f.Get("add_to_body")),
		timeout:    f.Get("timeout").Duration(calls.DefaultTimeout, calls.MaxTimeout),
		idempotent: f.Get("idempotent").Bool(false),
		ifMatch:    f.Get("if_match").Text(),
		reference:  f.Get("reference").Satisfying(yamltree.IsName, "a path into the answer, such as refund.id"),
		form:       f.Get("encoding").OneOf("json", "form") == "form",
		reading:    loadReading(f),
		lookup:     t.loadLookup(f.Get("reconcile"), all.of(f.Get("reconcile"), own)),
	}
	for _, key := range []string{"body", "add_to_body", "encoding"} {
		if f.Get(key).Present() && !call.hasBody() {
			f.Get(key).Fail("a %s request has no body", call.method)
		}
	}
	switch i := t.targetIndex(call.ifMatch); {
	case !f.Get("if_match").Present():
	case i < 0:
		f.Get("if_match").Fail("the tool has no target named %q", call.ifMatch)
	case t.targets[i].each != nil:
		f.Get("if_match").Fail("the target %q reads several documents, so it has no one ETag", call.ifMatch)
	}
	return call
}

var (
	lateNamePattern = regexp.MustCompile(`(?:^|[^\w."'])(` + calls.IdempotencyKey + `|` + calls.ApprovedBy + `)\b`)
	fieldPattern    = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	argumentPattern = regexp.MustCompile(`^args\.(\w+)$`)
)

func loadBody(f yamltree.Field) *expression {
	body := loadExpression(f, expr.Options{})
	if body == nil && f.Present() {
		if match := lateNamePattern.FindStringSubmatch(f.Node.Text); match != nil {
			f.Fail("%s is not known until the call starts; write add_to_body: {FIELD: %[1]s}", match[1])
		}
	}
	return body
}

func loadAdditions(f yamltree.Field) map[string]string {
	if len(f.Keys()) == 0 {
		return nil
	}
	additions := map[string]string{}
	for _, field := range f.Keys() {
		if !fieldPattern.MatchString(field) {
			f.Get(field).Fail("this is not a path into the body, such as meta.request_id")
		}
		additions[field] = f.Get(field).OneOf(calls.IdempotencyKey, calls.ApprovedBy)
	}
	if _, err := (calls.Request{Body: jsontext.Value("{}"), AddToBody: additions}).Filled("", nil); err != nil {
		f.Fail("%v", err)
	}
	return additions
}

// optionalArgument returns the name of the argument that an expression is, if the schema has it and does not require it.
// A call that changes something has none: it could reach further without its parameter, so its author must write args.?NAME.
func (t *tool) optionalArgument(source string) string {
	var schema struct {
		Properties map[string]jsontext.Value `json:"properties"`
		Required   []string                  `json:"required"`
	}
	match := argumentPattern.FindStringSubmatch(source)
	if match == nil || !t.readOnly() || json.Unmarshal(t.schemaJSON, &schema) != nil ||
		schema.Properties[match[1]] == nil || slices.Contains(schema.Required, match[1]) {
		return ""
	}
	return match[1]
}

// loadEndpoint reads a whole URL, or with a service a path.
func loadEndpoint(f yamltree.Field, to *service, options templateOptions) endpoint {
	headers := loadHeaders(f.Get("headers"), options)
	options.hasApprovers = false // There may be none, and a path cannot have an empty segment.
	if to == nil {
		return endpoint{url: loadURL(f.Get("url").Required(), options), headers: headers}
	}
	return endpoint{url: to.loadPath(f.Get("url"), options), headers: to.withHeaders(headers, f.Get("headers")), service: to.Service}
}

func hasHeader(headers []header, name string) bool {
	return slices.ContainsFunc(headers, func(h header) bool { return h.name == name })
}

func fixedHeaders(headers []header, f yamltree.Field) map[string]calls.Text {
	texts := map[string]calls.Text{}
	for _, h := range headers {
		texts[h.name] = h.value.fixed(f)
	}
	return texts
}

func loadHeaders(f yamltree.Field, options templateOptions) []header {
	options.secrets = true
	var headers []header
	for _, key := range f.Keys() {
		name := http.CanonicalHeaderKey(key)
		switch {
		case !headerNamePattern.MatchString(key):
			f.Get(key).Fail("this is not a valid header name")
		case slices.Contains(ownHeaders, name):
			f.Get(key).Fail("Twokey sets this header itself")
		case hasHeader(headers, name):
			f.Get(key).Fail("this header appears twice")
		}
		value := loadTemplate(f.Get(key), options)
		if value != nil && slices.ContainsFunc(value.pieces, func(p piece) bool { return strings.ContainsAny(p.text, "\r\n\x00") }) {
			f.Get(key).Fail("a header must be one line")
		}
		headers = append(headers, header{name: name, value: value})
	}
	return headers
}

func (e endpoint) expressions() []*expression {
	expressions := e.url.expressions()
	for _, h := range e.headers {
		expressions = append(expressions, h.value.expressions()...)
	}
	return expressions
}

func (s *scope) call() (calls.Call, error) {
	if s.tool.remote != nil {
		return s.remoteCall(), nil
	}
	if within := s.tool.reportWithin; within != 0 {
		return calls.Call{ByAgent: true, TimeoutMillis: within.Milliseconds(), ReadOnly: s.tool.readOnly(), Source: s.tool.source()}, nil
	}
	spec := s.tool.http
	request, err := s.request(spec.method, spec.endpoint)
	switch {
	case err != nil:
	case spec.body != nil:
		request.Body, err = s.json(spec.body)
	case spec.hasBody():
		request.Body = s.proposal.Arguments
	}
	request.AddToBody = spec.addToBody
	if err == nil && spec.addToBody != nil {
		if _, fault := request.Filled("", nil); fault != nil {
			err = calls.Refusef(api.CodeInvalidArguments, "The call cannot be made: %v.", fault)
		}
	}
	if err == nil && spec.form {
		request.Form, err = calls.EncodeForm(request.Body)
		request.Body = nil
	}
	if err != nil {
		return calls.Call{}, err
	}
	call := calls.Call{
		HTTP: request, TimeoutMillis: spec.timeout.Milliseconds(), Idempotent: spec.idempotent, ReadOnly: s.tool.readOnly(),
		Reference: spec.reference, Source: s.tool.source(), IfMatch: s.etag,
	}
	if call.Reading, err = s.reading(spec.reading); err != nil {
		return calls.Call{}, err
	}
	call.Lookup, err = s.lookup(spec.lookup)
	return call, err
}

func (s *scope) request(method string, to endpoint) (calls.Request, error) {
	request := calls.Request{Method: method, Headers: map[string]calls.Text{}, Service: to.service}
	var err error
	if request.URL, err = s.render(s.withoutAbsent(to.url), placeInURL); err != nil {
		return calls.Request{}, err
	}
	// Values that are harmless alone can still join up, as in /{{ a }}{{ b }}/ or /{{ name }}.{{ ext }}.
	if path, _, _ := strings.Cut(request.URL.String(), "?"); hasDotSegment(path) {
		return calls.Request{}, calls.Refusef(api.CodeInvalidArguments, "The arguments would make the URL's path climb with . or ..")
	}
	for _, h := range to.headers {
		if request.Headers[h.name], err = s.render(h.value, placeInHeader); err != nil {
			return calls.Request{}, err
		}
	}
	return request, nil
}

func placeInURL(soFar calls.Text, e *expression, value jsontext.Value) (string, error) {
	text, err := e.scalar(value)
	if err != nil {
		return "", err
	}
	// Some servers decode %2F before they route, so escaping alone does not keep a value in its segment.
	if inPath := !strings.Contains(soFar.String(), "?"); inPath && (text == "" || hasDotSegment(text)) {
		return "", calls.Refusef(api.CodeInvalidArguments, "The value of %s, %q, cannot be part of a URL's path.", e.Source, text)
	}
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20"), nil
}

func hasDotSegment(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// placeInHeader percent-encodes all but printable ASCII, so a value stays on its line.
func placeInHeader(_ calls.Text, e *expression, value jsontext.Value) (string, error) {
	text, err := e.scalar(value)
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String(), err
}

// reading is a Reading as the file gives it.
type reading struct {
	succeededWhen, failedWhen, output *expression
	expectsHTML                       bool
}

// lookup is a tool's `reconcile`.
type lookup struct {
	endpoint endpoint
	reading  reading
}

func loadReading(f yamltree.Field) reading {
	condition := expr.Options{Answer: true, Condition: true}
	return reading{
		succeededWhen: loadExpression(f.Get("succeeded_when"), condition),
		failedWhen:    loadExpression(f.Get("failed_when"), condition),
		output:        loadExpression(f.Get("output"), expr.Options{Answer: true}),
		expectsHTML:   f.Get("expects_html").Bool(false),
	}
}

func (t *tool) loadLookup(f yamltree.Field, from *service) *lookup {
	if !f.Present() {
		return nil
	}
	f.Only("service", "url", "headers", "succeeded_when", "failed_when", "output").Get("succeeded_when").Required()
	f.Get("url").Required()
	if len(t.effects) > 0 && t.readOnly() {
		f.Fail("applies only to a tool that writes or mutates, since a read is never unknown")
	}
	return &lookup{endpoint: loadEndpoint(f, from, templateOptions{hasKey: true}), reading: loadReading(f)}
}

func (r reading) expressions() []*expression {
	return slices.DeleteFunc([]*expression{r.succeededWhen, r.failedWhen, r.output}, func(e *expression) bool { return e == nil })
}

func (s *scope) lookup(l *lookup) (_ *calls.Lookup, err error) {
	if l == nil {
		return nil, nil
	}
	var built calls.Lookup
	if built.HTTP, err = s.request(http.MethodGet, l.endpoint); err != nil {
		return nil, err
	}
	built.Reading, err = s.reading(l.reading)
	return &built, err
}

// reading works out now all that the expressions will need of the action.
func (s *scope) reading(r reading) (calls.Reading, error) {
	built := calls.Reading{
		SucceededWhen: r.succeededWhen.source(), FailedWhen: r.failedWhen.source(), Output: r.output.source(),
		ExpectsHTML: r.expectsHTML,
	}
	for _, e := range r.expressions() {
		if err := s.prepare(e); err != nil {
			return calls.Reading{}, err
		}
		for _, name := range e.Names {
			if s.names[name] == nil {
				continue // It comes with the answer.
			}
			if built.Known == nil {
				built.Known = map[string]jsontext.Value{}
			}
			known, err := expr.ToJSON(s.names[name])
			if err != nil {
				return calls.Reading{}, e.failure(err.Error())
			}
			built.Known[name] = known
		}
	}
	return built, nil
}
