package policy

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// template is text with {{ expressions }} and, in URLs and headers, ${SECRETS}.
// Secrets are found when the file is loaded, so a value can never name one.
type template struct{ pieces []piece }

// piece is exactly one of the file's own text, a secret's name, an expression, the idempotency key or the approvers.
type piece struct {
	text, secret   string
	value          *expression
	key, approvers bool
	// parameter is the `name=` before an expression that is the whole value of a query parameter.
	parameter string
}

type templateOptions struct {
	hasItem, hasKey, hasApprovers, hasNow, secrets bool
	// optionalArgument, if set, says which expressions are an argument that a query may do without.
	optionalArgument func(source string) string
}

var secretPattern = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// loadTemplate compiles text. It returns nil if the field is absent or faulty.
func loadTemplate(f yamltree.Field, options templateOptions) *template {
	rest, ok := f.Scalar()
	if !ok {
		return nil
	}
	t, faults := &template{}, len(*f.Problems)
	for rest = strings.TrimSpace(rest); rest != ""; {
		text, after, found := strings.Cut(rest, "{{")
		t.addText(text, options.secrets, f)
		if !found {
			break
		}
		end := expressionEnd(after)
		if end < 0 {
			f.Fail("a {{ is never closed; if the text holds a #, put quotes around it")
			break
		}
		switch source := strings.TrimSpace(after[:end]); {
		case options.hasKey && source == calls.IdempotencyKey:
			t.pieces = append(t.pieces, piece{key: true})
		case options.hasApprovers && source == calls.ApprovedBy:
			t.pieces = append(t.pieces, piece{approvers: true})
		default:
			t.pieces = append(t.pieces, piece{value: compileExpression(f, after[:end], expr.Options{HasItem: options.hasItem, HasNow: options.hasNow})})
		}
		rest = after[end+len("}}"):]
	}
	if len(*f.Problems) > faults {
		return nil
	}
	return t
}

func (t *template) addText(text string, secrets bool, f yamltree.Field) {
	for secrets {
		match := secretPattern.FindStringSubmatchIndex(text)
		if match == nil {
			break
		}
		t.addText(text[:match[0]], true, f)
		name := text[match[2]:match[3]]
		f.Secrets[name] = true
		t.pieces = append(t.pieces, piece{secret: name})
		text = text[match[1]:]
	}
	if secrets && strings.Contains(text, "${") {
		f.Fail("a secret is written ${NAME}, with letters, digits and _")
	}
	if text != "" {
		t.pieces = append(t.pieces, piece{text: text})
	}
}

// expressionEnd returns the index of the }} that closes an expression, passing over its strings and maps, or -1.
func expressionEnd(text string) int {
	var quote byte
	depth := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"', c == '\'':
			quote = c
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		case strings.HasPrefix(text[i:], "}}"):
			return i
		}
	}
	return -1
}

// loadURL compiles a URL whose scheme, host and port are fixed before the first expression.
func loadURL(f yamltree.Field, options templateOptions) *template {
	options.secrets = true
	t := loadTemplate(f, options)
	if t == nil {
		return nil
	}
	if len(t.pieces) > 0 && strings.HasPrefix(t.pieces[0].text, "/") {
		f.Fail("must be a URL that starts with http:// or https://; a path needs a `service`")
		return nil
	}
	return t.asURL(f, options)
}

// asURL checks that the template is a whole URL, and finds its query's parameters.
func (t *template) asURL(f yamltree.Field, options templateOptions) *template {
	// sample stands a harmless text in for each secret; one at the very start holds the base URL.
	var sample strings.Builder
	for i, p := range t.pieces {
		switch {
		case p.secret != "" && i == 0:
			sample.WriteString("https://host")
		case p.secret != "":
			sample.WriteString("1")
		case p.value == nil && !p.key:
			sample.WriteString(p.text)
		default:
			if !endsHost(sample.String()) {
				f.Fail("an expression cannot set the host; write the host and a / before the first {{")
				return nil
			}
			sample.WriteString("xx")
		}
	}
	switch parsed, err := url.Parse(sample.String()); {
	case strings.ContainsAny(sample.String(), "# "):
		f.Fail("write # as %%23 and a space as %%20")
	case err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		f.Fail("must be a URL that starts with http:// or https://, or with a ${NAME} that holds one")
	case hasDotSegment(parsed.Path):
		f.Fail("write the path without . or ..")
	case parsed.User != nil:
		f.Fail("put credentials in an Authorization header, not before the host")
	}
	t.markParameters(f, options)
	return t
}

var parameterPattern = regexp.MustCompile(`[?&]([^?&=]+=)$`)

func (t *template) markParameters(f yamltree.Field, options templateOptions) {
	inQuery := false
	for i, p := range t.pieces {
		inQuery = inQuery || strings.Contains(p.text, "?")
		if p.value == nil || !inQuery || (i+1 < len(t.pieces) && !strings.HasPrefix(t.pieces[i+1].text, "&")) {
			continue
		}
		match := parameterPattern.FindStringSubmatch(t.pieces[i-1].text)
		if match == nil {
			continue
		}
		t.pieces[i].parameter = match[1]
		if options.optionalArgument == nil {
			continue
		}
		if name := options.optionalArgument(p.value.Source); name != "" {
			t.pieces[i].value = compileExpression(f, expr.Args+".?"+name, expr.Options{})
		}
	}
}

// withoutAbsent returns a URL less the parameters whose values are optionals that hold nothing, or null.
func (s *scope) withoutAbsent(address *template) *template {
	var kept []piece
	dropped := false
	for _, p := range address.pieces {
		if dropped {
			p.text = strings.TrimPrefix(p.text, "&")
		}
		dropped = p.parameter != "" && s.isAbsent(p.value)
		if dropped {
			before := &kept[len(kept)-1]
			before.text = strings.TrimSuffix(before.text, p.parameter)
		} else {
			kept = append(kept, p)
		}
	}
	// The query now ends in the & or the ? that led to the last parameter.
	for i := len(kept) - 1; dropped; i-- {
		if text := kept[i].text; text != "" {
			kept[i].text, dropped = text[:len(text)-1], false
		}
	}
	return &template{pieces: kept}
}

// isAbsent leaves an expression's failure for render to report.
func (s *scope) isAbsent(e *expression) bool {
	value, err := s.eval(e)
	return err == nil && expr.IsAbsent(value)
}

// endsHost reports whether the start of a URL goes past its host.
func endsHost(start string) bool {
	_, rest, _ := strings.Cut(start, "://")
	// A leading secret may hold no more than the scheme, and then the host follows a second //.
	if i := strings.IndexAny(rest, "/?"); i >= 0 && strings.HasPrefix(rest[i:], "//") {
		rest = rest[i+len("//"):]
	}
	return strings.ContainsAny(rest, "/?")
}

func (t *template) expressions() []*expression {
	if t == nil {
		return nil
	}
	var expressions []*expression
	for _, p := range t.pieces {
		if p.value != nil {
			expressions = append(expressions, p.value)
		}
	}
	return expressions
}

// loadVerbatim reads text in which only ${SECRETS} mean anything.
func loadVerbatim(f yamltree.Field) calls.Text {
	t := &template{}
	t.addText(f.Text(), true, f)
	return t.fixed(f)
}

// fixed returns the text of a template that is used before there is any call.
func (t *template) fixed(f yamltree.Field) (text calls.Text) {
	if t == nil {
		return nil
	}
	for _, p := range t.pieces {
		if p.value != nil {
			f.Fail("this is the same for every call, so it cannot hold an expression")
		}
		text = text.With(calls.Part{Literal: p.text, Secret: p.secret})
	}
	return text
}

// placer makes a value, given as JSON, safe for the place that follows the text so far.
type placer func(soFar calls.Text, e *expression, value jsontext.Value) (string, error)

func (s *scope) render(t *template, place placer) (calls.Text, error) {
	text := slices.Grow(calls.Text(nil), len(t.pieces))
	for _, p := range t.pieces {
		part := calls.Part{Literal: p.text, Secret: p.secret, Key: p.key, Approvers: p.approvers}
		if p.value != nil {
			value, err := s.json(p.value)
			if err != nil {
				return nil, err
			}
			if part.Literal, err = place(text, p.value, value); err != nil {
				return nil, err
			}
		}
		text = text.With(part)
	}
	return text, nil
}

// prose renders text for people, or returns the fallback if there is no template.
func (s *scope) prose(t *template, fallback string) (string, error) {
	if t == nil {
		return fallback, nil
	}
	text, err := s.render(t, func(_ calls.Text, _ *expression, value jsontext.Value) (string, error) {
		return calls.Plain(value), nil
	})
	return text.String(), err
}

// key renders a target's key. A null in it would make unrelated targets share one key.
func (s *scope) key(t *template) (string, error) {
	text, err := s.render(t, func(_ calls.Text, e *expression, value jsontext.Value) (string, error) { return e.scalar(value) })
	return text.String(), err
}

func (e *expression) scalar(value jsontext.Value) (string, error) {
	if kind := value.Kind(); kind == jsontext.KindNull || kind == jsontext.KindBeginArray || kind == jsontext.KindBeginObject {
		return "", e.failure(e.Source + " must give a string, a number or a boolean")
	}
	return calls.Plain(value), nil
}
