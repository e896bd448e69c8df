package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twokey/twokey/policy/internal/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// field is a place in the file, present or not. Its readers note a problem and
// return a harmless value, so that one pass finds every fault.
type field struct {
	node     *yamltree.Node
	line     int
	place    string
	problems *Problems
	// secrets, if set, collects the name of every ${SECRET} that is read from the file.
	secrets map[string]bool
}

func (f field) present() bool { return f.node != nil }

func (f field) problem(format string, args ...any) Problem {
	return Problem{Line: f.line, Cause: strings.TrimPrefix(f.place+": ", ": ") + fmt.Sprintf(format, args...)}
}

func (f field) fail(format string, args ...any) {
	*f.problems = append(*f.problems, f.problem(format, args...))
}

// get returns a key of a mapping. An absent key keeps its parent's line.
func (f field) get(key string) field {
	child := field{line: f.line, place: strings.TrimPrefix(f.place+"."+key, "."), problems: f.problems, secrets: f.secrets}
	if f.present() {
		if i := slices.IndexFunc(f.node.Entries, func(e yamltree.Entry) bool { return e.Key == key }); i >= 0 {
			child.node, child.line = f.node.Entries[i].Value, f.node.Entries[i].Line
		}
	}
	return child
}

func (f field) required() field {
	if !f.present() {
		f.fail("is required")
	}
	return f
}

// keys returns a mapping's keys in the file's order.
func (f field) keys() []string {
	if !f.present() || f.node.Kind == yamltree.Null {
		return nil
	}
	if f.node.Kind != yamltree.Mapping {
		f.fail("must be a mapping of keys to values")
	}
	keys := make([]string, len(f.node.Entries))
	for i, entry := range f.node.Entries {
		keys[i] = entry.Key
	}
	return keys
}

// only refuses every key of a mapping but the known ones.
func (f field) only(known ...string) field {
	keysSeen(f.place, known)
	for _, key := range f.keys() {
		if !slices.Contains(known, key) {
			f.at(f.get(key).line).fail("unknown key %q%s", key, suggest(key, known))
		}
	}
	return f
}

func (f field) at(line int) field {
	f.line = line
	return f
}

func (f field) items() []field {
	if !f.present() || f.node.Kind == yamltree.Null {
		return nil
	}
	if f.node.Kind != yamltree.List {
		f.fail("must be a list, as in [a, b]")
	}
	items := make([]field, len(f.node.Items))
	for i, item := range f.node.Items {
		items[i] = field{node: item, line: item.Line, place: fmt.Sprintf("%s[%d]", f.place, i), problems: f.problems, secrets: f.secrets}
	}
	return items
}

// someItems is items for a list that may be left out, but not left empty.
func (f field) someItems() []field {
	items := f.items()
	if f.present() && len(items) == 0 && (f.node.Kind == yamltree.List || f.node.Kind == yamltree.Null) {
		f.fail("must not be empty")
	}
	return items
}

// scalar returns the text of a single value, and whether there is one.
func (f field) scalar() (string, bool) {
	switch {
	case !f.present():
	case f.node.Kind == yamltree.Scalar:
		return f.node.Text, true
	case f.node.Kind == yamltree.Null:
		f.fail("has no value")
	default:
		f.fail("must be a single value; put quotes around text that starts with { or [")
	}
	return "", false
}

func (f field) text() string {
	text, _ := f.scalar()
	return text
}

// matching returns text that fits a pattern, which the hint describes.
func (f field) matching(pattern *regexp.Regexp, hint string) string {
	return f.satisfying(pattern.MatchString, hint)
}

func (f field) satisfying(valid func(string) bool, hint string) string {
	text, ok := f.scalar()
	if ok && !valid(text) {
		f.fail("%q is not valid: use %s", text, hint)
	}
	return text
}

// oneOf returns the index of the choice that the field names, or -1.
func (f field) oneOf(choices ...string) int {
	text, ok := f.scalar()
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if ok && i < 0 {
		f.fail("unknown value %q%s", text, suggest(text, choices))
	}
	return i
}

func (f field) flag(fallback bool) bool {
	text, ok := f.scalar()
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	if ok {
		f.fail("must be true or false, not %q", text)
	}
	return fallback
}

// expression compiles a bare expression. It returns nil if the field is absent or faulty.
func (f field) expression(options expr.Options) *expression {
	source, ok := f.scalar()
	if !ok {
		return nil
	}
	if inner, wrapped := strings.CutPrefix(strings.TrimSpace(source), "{{"); wrapped {
		if end := expressionEnd(inner); end >= 0 && inner[end:] == "}}" {
			source = inner[:end]
		}
	}
	return f.compile(source, options)
}

func (f field) compile(source string, options expr.Options) *expression {
	compiled, err := expr.Compile(source, options)
	if err != nil {
		f.fail("cannot use `%s`: %v", strings.TrimSpace(source), err)
		return nil
	}
	return &expression{Expr: compiled, line: f.line, place: f.place}
}
