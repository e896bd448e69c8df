package policy

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/twokey/twokey/policy/internal/expr"
)

// template is text with {{ expressions }} and, in URLs and headers, ${SECRETS}.
// Secrets are found when the file is loaded, so a value can never name one.
type template struct{ pieces []piece }

// piece is exactly one of the file's own text, a secret's name, an expression, or the idempotency key.
type piece struct {
	text, secret string
	value        *expression
	key          bool
}

type templateOptions struct{ hasItem, hasKey, secrets bool }

var secretPattern = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// template compiles text. It returns nil if the field is absent or faulty.
func (f field) template(options templateOptions) *template {
	rest, ok := f.scalar()
	if !ok {
		return nil
	}
	t, faults := &template{}, len(*f.problems)
	for rest = strings.TrimSpace(rest); rest != ""; {
		text, after, found := strings.Cut(rest, "{{")
		t.addText(text, options.secrets, f)
		if !found {
			break
		}
		end := expressionEnd(after)
		if end < 0 {
			f.fail("a {{ is never closed; if the text holds a #, put quotes around it")
			break
		}
		if options.hasKey && strings.TrimSpace(after[:end]) == expr.IdempotencyKey {
			t.pieces = append(t.pieces, piece{key: true})
		} else {
			t.pieces = append(t.pieces, piece{value: f.compile(after[:end], expr.Options{HasItem: options.hasItem})})
		}
		rest = after[end+len("}}"):]
	}
	if len(*f.problems) > faults {
		return nil
	}
	return t
}

func (t *template) addText(text string, secrets bool, f field) {
	for secrets {
		match := secretPattern.FindStringSubmatchIndex(text)
		if match == nil {
			break
		}
		t.addText(text[:match[0]], true, f)
		t.pieces = append(t.pieces, piece{secret: f.usesSecret(text[match[2]:match[3]])})
		text = text[match[1]:]
	}
	if secrets && strings.Contains(text, "${") {
		f.fail("a secret is written ${NAME}, with letters, digits and _")
	}
	if text != "" {
		t.pieces = append(t.pieces, piece{text: text})
	}
}

// usesSecret notes that the policy needs a secret, and returns its name.
func (f field) usesSecret(name string) string {
	if f.secrets != nil {
		f.secrets[name] = true
	}
	return name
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

// url compiles a URL whose scheme, host and port are fixed before the first expression.
func (f field) url(hasItem bool) *template { return f.urlWith(templateOptions{hasItem: hasItem}) }

func (f field) urlWith(options templateOptions) *template {
	options.secrets = true
	t := f.template(options)
	if t == nil {
		return nil
	}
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
				f.fail("an expression cannot set the host; write the host and a / before the first {{")
				return nil
			}
			sample.WriteString("xx")
		}
	}
	switch parsed, err := url.Parse(sample.String()); {
	case strings.ContainsAny(sample.String(), "# "):
		f.fail("write # as %%23 and a space as %%20")
	case err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		f.fail("must be a URL that starts with http:// or https://, or with a ${NAME} that holds one")
	case hasDotSegment(parsed.Path):
		f.fail("write the path without . or ..")
	case parsed.User != nil:
		f.fail("put credentials in an Authorization header, not before the host")
	}
	return t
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
