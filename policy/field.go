package policy

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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

func (f field) count(fallback, most int) int {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		f.fail("must be a whole number from 1 to %d, not %s", most, cmp.Or(text, `""`))
		return fallback
	}
	return n
}

var decimalPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

func (f field) decimal() *big.Rat {
	number, _ := new(big.Rat).SetString(f.matching(decimalPattern, "digits and a decimal point, as in 1250.50"))
	return number
}

var daysPattern = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

func (f field) duration(fallback, most time.Duration) time.Duration {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	rest, days := strings.ReplaceAll(text, " ", ""), 0
	if match := daysPattern.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.Atoi(match[1])
		rest = "0s" + match[2]
	}
	length, err := time.ParseDuration(rest)
	length += time.Duration(days) * day
	switch {
	case err != nil || length < time.Millisecond:
		f.fail("must be a length of time above zero, such as 30s, 15m, 4h or 2d, not %q", text)
	case length > most && most >= day:
		f.fail("must be at most %dd", most/day)
	case length > most && most < time.Minute:
		f.fail("must be at most %s", most)
	case length > most:
		f.fail("must be at most %dm", most/time.Minute)
	}
	return length
}

var sizePattern = regexp.MustCompile(`^(\d{1,13}) ?(?:([KMG])I?)?B?$`)

// size reads a number of bytes. A kilobyte is 1024 of them, however it is spelt.
func (f field) size(fallback, most int64) int64 {
	text, ok := f.scalar()
	if !ok {
		return fallback
	}
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		f.fail("must be a size in whole units, such as 512KiB or 2MiB, not %q", text)
		return fallback
	}
	n, _ := strconv.ParseInt(match[1], 10, 64)
	shift := map[string]int{"K": 10, "M": 20, "G": 30}[match[2]]
	if n < 1 || n > most>>shift {
		f.fail("must be above zero and at most %dMiB, not %s", most>>20, text)
		return fallback
	}
	return n << shift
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
